-- Deleting, a step at a time, what nothing needs any more.

CREATE OR REPLACE FUNCTION queuety.set_retention(keep interval) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(format('retention must be from 0 to 1000 years, got %L', keep))
    WHERE keep IS NULL OR keep NOT BETWEEN '0' AND '1000 years';
    UPDATE queuety.installation SET retention = keep WHERE retention <> keep;
$$;

-- Returns how many entries it removed. A window goes with its last entry.
CREATE OR REPLACE FUNCTION queuety.trim_windows(most int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    keys text[];
BEGIN
    WITH removed AS (
        DELETE FROM queuety.rate_entry e WHERE e.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.rate_window w, LATERAL (
                SELECT o.ctid, o.taken_at FROM queuety.rate_entry o
                WHERE o.key = w.key ORDER BY o.number LIMIT most) old
            WHERE old.taken_at + w.longest < now() LIMIT most))
        RETURNING e.key
    )
    SELECT coalesce(array_agg(r.key), '{}') INTO keys FROM removed r;

    DELETE FROM queuety.rate_window w WHERE w.key = ANY (ARRAY(
        SELECT idle.key FROM queuety.rate_window idle
        WHERE (SELECT true FROM queuety.rate_entry e
               WHERE e.key = idle.key AND e.number = idle.last_number) IS NULL
        FOR UPDATE SKIP LOCKED));
    RETURN cardinality(keys);
END $$;

-- One short step of housekeeping. Returns the seconds until the next is due.
CREATE OR REPLACE FUNCTION queuety.maintain() RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    step CONSTANT int := 5000;
    retention CONSTANT interval := (SELECT i.retention FROM queuety.installation i);
    removed bigint;
BEGIN
    IF pg_try_advisory_xact_lock(1903519097, 4) THEN  -- otherwise another worker is at it
        removed := greatest(queuety.trim_windows(step), queuety.forget(ARRAY(
            SELECT h.ctid FROM queuety.history h
            WHERE h.status <> 'buried' AND h.finished_at < now() - retention
            ORDER BY h.finished_at LIMIT step FOR UPDATE SKIP LOCKED)));

        DELETE FROM queuety.batch b WHERE b.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.batch old
            WHERE old.finished_at < now() - retention AND (old.buried = 0 OR NOT EXISTS (
                SELECT FROM queuety.history h
                WHERE h.id BETWEEN old.first_job_id AND old.last_job_id AND h.batch_id = old.id OFFSET 0))
            FOR UPDATE SKIP LOCKED));
        DELETE FROM queuety.lock l WHERE l.ctid = ANY (ARRAY(
            SELECT dead.ctid FROM queuety.lock dead WHERE NOT queuety.is_held(dead)
            FOR UPDATE SKIP LOCKED));
        DELETE FROM queuety.lock_waiter w
        WHERE (SELECT true FROM queuety.job j WHERE j.id = w.job_id) IS NULL;
        -- No transaction that might name one of these as a parent stays open for so long.
        DELETE FROM queuety.purged_failure p WHERE p.purged_at < now() - interval '1 day';
        -- For dispatches that were not yet committed when their handler was first published.
        PERFORM queuety.route_waiting_jobs(now() - interval '10 minutes');
    END IF;
    RETURN CASE WHEN removed >= step THEN 0.05
        ELSE extract(epoch FROM greatest(least(retention, '15 s'), '1 s')) END;
END $$;
