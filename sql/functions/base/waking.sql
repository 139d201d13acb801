-- Waking idle workers. Transactions that send a NOTIFY commit one at a time, which is slow, so a
-- dispatch sends one only when a worker of its queue is asleep.
--
-- That could lose a wake-up: a dispatch sees no sleeper, a worker then goes to sleep, and only then
-- does the job commit. Two rules prevent it. A dispatch that sees no sleeper holds a shared advisory
-- lock from that look until it has committed. A worker first commits its asleep_since, then waits
-- until nobody holds that lock, and sleeps only if one more claim after that finds nothing.

-- Tells the workers of a queue, or all workers, to claim.
CREATE OR REPLACE FUNCTION queuety.announce(queue_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_notify('queuety_jobs', coalesce(queue_name, ''))
$$;

-- Tells the workers that a group or a budget held back to claim.
CREATE OR REPLACE FUNCTION queuety.announce_room() RETURNS void
LANGUAGE sql AS $$
    SELECT pg_notify('queuety_room', '')
$$;

-- Whether every transaction that found nobody asleep has ended.
CREATE OR REPLACE FUNCTION queuety.outwait_quiet_commits() RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1903519097, 2);
    RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolls this block back, which lets the lock go
EXCEPTION
    WHEN SQLSTATE 'QP000' THEN RETURN true;
    WHEN lock_not_available THEN RETURN false;
END $$;

-- Whether this is the transaction's first dispatch in a row to this queue. Only that one is marked
-- to announce. The setting that remembers it rolls back with a savepoint, as the job does.
CREATE OR REPLACE FUNCTION queuety.is_first_for(queue_name text) RETURNS boolean
LANGUAGE sql VOLATILE AS $$
    SELECT CASE WHEN current_setting('queuety.announced', true) = queue_name THEN false
        ELSE set_config('queuety.announced', queue_name, true) IS NOT NULL END
$$;

CREATE OR REPLACE FUNCTION queuety.announce_at_commit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    -- At higher isolation levels the snapshot may be too old to show who sleeps.
    IF current_setting('transaction_isolation') = 'read committed'
        AND pg_try_advisory_xact_lock_shared(1903519097, 2)
    THEN
        PERFORM FROM queuety.worker w
        WHERE w.asleep_since IS NOT NULL AND (w.queues IS NULL OR NEW.queue = ANY (w.queues));
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    PERFORM pg_notify('queuety_jobs', NEW.queue);
    RETURN NULL;
END $$;

-- Deferred, so that the lock is not held while the user's transaction goes on.
IF NOT EXISTS (SELECT FROM pg_trigger t
               WHERE t.tgrelid = 'queuety.job'::regclass AND t.tgname = 'announce_at_commit')
THEN
    CREATE CONSTRAINT TRIGGER announce_at_commit AFTER INSERT ON queuety.job
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.announce)
    EXECUTE FUNCTION queuety.announce_at_commit();
END IF;
