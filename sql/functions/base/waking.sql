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
    SELECT queuety.send_news('queuety_jobs', queue_name)
$$;

-- The same for the queue of each of these jobs that is pending.
CREATE OR REPLACE FUNCTION queuety.announce_jobs(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.announce(named.queue)
    FROM (SELECT DISTINCT j.queue FROM queuety.job j WHERE j.id = ANY (job_ids) AND j.claim IS NULL) named;
END $$;

-- Tells the workers whose jobs wait for a group or a budget to claim again.
CREATE OR REPLACE FUNCTION queuety.announce_room() RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.send_news('queuety_room', NULL)
$$;

-- The setting queuety.news lists what this transaction has announced, so that it does each only once.
-- While queuety.holds_news is on, the list is all that happens; see send_held_news.
CREATE OR REPLACE FUNCTION queuety.send_news(channel text, queue_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    item CONSTANT text := jsonb_build_array(channel, queue_name);
    news CONSTANT text := coalesce(current_setting('queuety.news', true), '');
    is_held CONSTANT boolean := current_setting('queuety.holds_news', true) = 'on';
    -- Above this size the list takes no more, since searching it would cost more than it saves.
    is_listed CONSTANT boolean := length(news) < 4000;
    ignored text;
BEGIN
    IF strpos(news, item) > 0 OR NOT queuety.may_notify() THEN
        RETURN;
    ELSIF is_listed THEN
        ignored := set_config('queuety.news', concat_ws(',', nullif(news, ''), item), true);
    END IF;
    IF (is_held AND is_listed) IS NOT true THEN
        PERFORM queuety.notify_with_ticket(channel, queue_name);
    END IF;
END $$;

-- An exchange holds back what its reports announce, because its own claim follows them. At its end it
-- notifies only if another worker sleeps, by the same rules as a dispatch. room_taken_for is its team, if
-- the claim has taken all the room that was of use to that.
CREATE OR REPLACE FUNCTION queuety.send_held_news(news text, sender bigint, room_taken_for text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    sees_every_sleeper CONSTANT boolean := pg_try_advisory_xact_lock_shared(1903519097, 2);
BEGIN
    PERFORM queuety.notify_with_ticket(item ->> 0, item ->> 1, sender, covered.team)
    FROM jsonb_array_elements(('[' || news || ']')::jsonb) item,
        LATERAL (SELECT CASE item ->> 0 WHEN 'queuety_room' THEN room_taken_for END) covered (team)
    WHERE NOT sees_every_sleeper OR EXISTS (
        SELECT FROM queuety.worker w
        WHERE queuety.is_waiting_for(w, item ->> 1) AND w.id <> sender AND NOT EXISTS (
            SELECT FROM queuety.team_member m WHERE m.worker_id = w.id AND m.team = covered.team));
END $$;

-- Notifies the workers of this queue, or all if it is NULL, unless none but `own_id` is asleep. It
-- follows the rules above, so the caller must be about to commit.
CREATE OR REPLACE FUNCTION queuety.wake_sleepers(queue_name text, own_id bigint = NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT queuety.may_notify() THEN  -- a prepared transaction would keep the lock
        RETURN;
    ELSIF current_setting('transaction_isolation') = 'read committed' AND pg_try_advisory_xact_lock_shared(1903519097, 2)
    THEN
        PERFORM FROM queuety.worker w
        WHERE w.asleep_since IS NOT NULL AND w.id IS DISTINCT FROM own_id
            AND (queue_name IS NULL OR w.queues IS NULL OR queue_name = ANY (w.queues));
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    PERFORM queuety.announce(queue_name);
END $$;

-- Ends an exchange that has advanced lines or woken suspended jobs. Other workers are woken only for what it
-- leaves: jobs that it has made ready and not claimed, and more such work that is due.
CREATE OR REPLACE FUNCTION queuety.hand_over(worker_id bigint, ready_ids bigint[], due_at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF due_at <= statement_timestamp() THEN
        PERFORM queuety.wake_sleepers(NULL, worker_id);
    ELSE
        PERFORM queuety.wake_sleepers(unclaimed.queue, worker_id) FROM (
            SELECT DISTINCT j.queue FROM queuety.job j WHERE j.id = ANY (ready_ids) AND j.claim IS NULL) unclaimed;
    END IF;
END $$;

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
DECLARE
    sleepers int;
BEGIN
    IF NOT queuety.may_notify() THEN
        RETURN NULL;
    -- Above READ COMMITTED the snapshot may be too old to show who sleeps, so always notify.
    ELSIF current_setting('transaction_isolation') = 'read committed'
        AND pg_try_advisory_xact_lock_shared(1903519097, 2)
    THEN
        SELECT count(*) INTO sleepers FROM queuety.worker w
        WHERE w.asleep_since IS NOT NULL AND (w.queues IS NULL OR NEW.queue = ANY (w.queues));
        IF sleepers = 0 THEN
            RETURN NULL;
        END IF;
    END IF;
    IF sleepers = 1 THEN
        PERFORM pg_notify('queuety_jobs', NEW.queue), queuety.note_notification('queuety_jobs', NEW.queue);
    ELSE
        PERFORM queuety.notify_with_ticket('queuety_jobs', NEW.queue);
    END IF;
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
