-- Deleting, a step at a time, what nothing needs any more.

CREATE OR REPLACE FUNCTION queuety.set_retention(keep interval) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(format('retention must be from 0 to 1000 years, got %L', keep))
    WHERE keep IS NULL OR keep NOT BETWEEN '0' AND '1000 years';
    UPDATE queuety.installation SET retention = keep WHERE retention <> keep;
$$;

-- Each of these functions visits at most `most` rows, and returns whether it should go on soon.

-- The locks of attempts that have ended without unlocking.
CREATE OR REPLACE FUNCTION queuety.delete_dead_locks(most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    after CONSTANT text := coalesce(queuety.swept_to('locks'), '');
    keys CONSTANT text[] :=
        ARRAY(SELECT l.key FROM queuety.lock l WHERE l.key > after ORDER BY l.key LIMIT most);
BEGIN
    DELETE FROM queuety.lock l WHERE l.ctid = ANY (ARRAY(
        SELECT dead.ctid FROM queuety.lock dead WHERE dead.key = ANY (keys) AND NOT queuety.is_held(dead)
        FOR UPDATE SKIP LOCKED));
    PERFORM queuety.move_sweep('locks', keys[most]);
    RETURN cardinality(keys) = most;
END $$;

-- Jobs that have finished while they were listed as waiting for a lock.
CREATE OR REPLACE FUNCTION queuety.delete_dead_waiters(most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    after CONSTANT bigint := coalesce(queuety.swept_to('lock waiters')::bigint, 0);
    ids CONSTANT bigint[] := ARRAY(
        SELECT w.job_id FROM queuety.lock_waiter w WHERE w.job_id > after ORDER BY w.job_id LIMIT most);
    has_deleted boolean;
BEGIN
    DELETE FROM queuety.lock_waiter w
    WHERE w.job_id = ANY (ids) AND (SELECT true FROM queuety.job j WHERE j.id = w.job_id) IS NULL;
    has_deleted := FOUND;
    PERFORM queuety.move_sweep('lock waiters', ids[most]::text);
    RETURN has_deleted AND cardinality(ids) = most;
END $$;

-- These are kept for children whose dispatch had not committed when their parent was purged, and for
-- edges that have yet to be settled. No transaction is expected to stay open for a day.
CREATE OR REPLACE FUNCTION queuety.delete_purged_failures(most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    after CONSTANT bigint := coalesce(queuety.swept_to('purged failures')::bigint, -9223372036854775807);
    ids CONSTANT bigint[] := ARRAY(
        SELECT p.job_id FROM queuety.purged_failure p WHERE p.job_id > after ORDER BY p.job_id LIMIT most);
    has_deleted boolean;
BEGIN
    DELETE FROM queuety.purged_failure p
    WHERE p.job_id = ANY (ids) AND p.purged_at < now() - interval '1 day' AND (
        SELECT true FROM queuety.dependency d WHERE d.parent_id = p.job_id AND d.state <> 'met' LIMIT 1) IS NULL;
    has_deleted := FOUND;
    PERFORM queuety.move_sweep('purged failures', ids[most]::text);
    RETURN has_deleted AND cardinality(ids) = most;
END $$;

-- One short step of housekeeping. Returns the seconds until the next is due.
CREATE OR REPLACE FUNCTION queuety.maintain() RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    step CONSTANT int := 5000;
    retention CONSTANT interval := (SELECT i.retention FROM queuety.installation i);
    cutoff timestamptz;
    has_more boolean[];
BEGIN
    IF NOT queuety.try_lock_sweeps() THEN  -- another worker is sweeping
        RETURN 1;
    END IF;
    PERFORM queuety.publish_missing_handlers(ARRAY(
        SELECT DISTINCT unnest(alike.handlers)
        FROM (SELECT DISTINCT w.handlers FROM queuety.worker w WHERE NOT w.is_lost) alike));
    cutoff := queuety.retention_cutoff(retention);
    has_more := ARRAY[
        queuety.delete_old_jobs(cutoff, step),
        queuety.delete_passed_jobs(cutoff, step, retention),
        queuety.delete_old_batches(cutoff, step / 5),
        queuety.delete_dead_locks(step / 5),
        queuety.delete_dead_waiters(step / 5),
        queuety.delete_purged_failures(step),
        queuety.tidy_lines(step),
        -- This catches jobs that had not committed when their handler was first published.
        queuety.route_waiting_jobs(now() - interval '10 minutes'),
        queuety.renew_reopenings(),
        queuety.expire_jobs(),
        -- Workers whose slots are all taken make no exchange, which is what usually does this.
        queuety.do_deferred_work() <= statement_timestamp(),
        queuety.sweep_wake_checks(),
        -- These come last, since claims cannot use what they delete until we commit.
        queuety.tidy_lanes(),
        queuety.trim_windows(step) >= step];
    RETURN CASE WHEN true = ANY (has_more) THEN 0.05
        WHEN queuety.swept_to('passed jobs') IS NOT NULL THEN 1  -- its round is under way
        ELSE extract(epoch FROM greatest(least(retention, '15 s'), '1 s')) END;
END $$;
