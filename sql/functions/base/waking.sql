-- Waking idle workers. Transactions that send a NOTIFY commit one at a time, which is slow, so a
-- dispatch sends one only when a worker of its queue is asleep.
--
-- That could lose a wake-up: a dispatch sees no sleeper, a worker then goes to sleep, and only then
-- does the job commit. Two rules prevent it. A dispatch that sees no sleeper holds a shared advisory
-- lock from that look until it has committed. A worker first commits its asleep_since, then waits
-- until nobody holds that lock, and sleeps only if one more claim after that finds nothing.

-- PostgreSQL cannot prepare a transaction for two-phase commit once it has sent a NOTIFY. Such a
-- transaction sets queuety.notify to off, and workers find its changes when they next poll.
CREATE OR REPLACE FUNCTION queuety.may_notify() RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('queuety.notify', true), '')::boolean, true)
$$;

-- Tells the workers of this queue to claim, or all workers if it is NULL.
CREATE OR REPLACE FUNCTION queuety.announce(queue_name text) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_notify('queuety_jobs', coalesce(queue_name, '')) WHERE queuety.may_notify()
$$;

-- Tells the workers whose jobs wait for a group or a budget to claim again.
CREATE OR REPLACE FUNCTION queuety.announce_room() RETURNS void
LANGUAGE sql AS $$
    SELECT pg_notify('queuety_room', '') WHERE queuety.may_notify()
$$;

-- Tells a worker that it must stop, or no longer holds, one of its jobs.
CREATE OR REPLACE FUNCTION queuety.announce_stop(worker_id bigint) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_notify('queuety_cancel', worker_id::text) WHERE queuety.may_notify()
$$;

-- Waits briefly for the dispatches that saw no sleeper, and so will not notify, to commit. Returns
-- whether they all have.
CREATE OR REPLACE FUNCTION queuety.outwait_quiet_commits() RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1903519097, 2);
    RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back releases the lock
EXCEPTION
    WHEN SQLSTATE 'QP000' THEN RETURN true;
    WHEN lock_not_available THEN RETURN false;
END $$;

-- False if this transaction's previous dispatch went to the same queue. One notification serves such
-- a run of jobs, so only the first is marked `announce`. The queue is remembered in a setting, because
-- a rollback to a savepoint undoes the setting together with the job.
CREATE OR REPLACE FUNCTION queuety.is_first_for(queue_name text) RETURNS boolean
LANGUAGE sql VOLATILE AS $$
    SELECT CASE WHEN current_setting('queuety.announced', true) = queue_name THEN false
        ELSE set_config('queuety.announced', queue_name, true) IS NOT NULL END
$$;

CREATE OR REPLACE FUNCTION queuety.announce_at_commit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT queuety.may_notify() THEN
        RETURN NULL;
    -- Above READ COMMITTED the snapshot may be too old to show who sleeps, so always notify.
    ELSIF current_setting('transaction_isolation') = 'read committed'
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

-- The trigger fires at commit, so that the shared lock is not held for as long as a user's
-- transaction stays open.
IF NOT EXISTS (SELECT FROM pg_trigger t
               WHERE t.tgrelid = 'queuety.job'::regclass AND t.tgname = 'announce_at_commit')
THEN
    CREATE CONSTRAINT TRIGGER announce_at_commit AFTER INSERT ON queuety.job
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.announce)
    EXECUTE FUNCTION queuety.announce_at_commit();
END IF;
