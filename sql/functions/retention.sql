-- Deleting finished jobs, and state that nothing needs any more.

CREATE OR REPLACE FUNCTION queuety.forget(row_ids tid[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    failed_ids bigint[];
BEGIN
    WITH removed AS (
        DELETE FROM queuety.history h WHERE h.ctid = ANY (row_ids) RETURNING h.id, h.status
    )
    SELECT array_agg(r.id), array_agg(r.id) FILTER (WHERE r.status <> 'completed')
    INTO ids, failed_ids FROM removed r;
    DELETE FROM queuety.failure f WHERE f.job_id = ANY (ids);
    DELETE FROM queuety.dependency d WHERE d.child_id = ANY (ids) AND d.child_id <> d.parent_id;

    IF failed_ids IS NOT NULL THEN
        INSERT INTO queuety.purged_failure SELECT unnest(failed_ids), now();
        PERFORM queuety.settle_children(failed_ids);
        PERFORM queuety.settle_again_if_unsure(failed_ids);
    END IF;
    RETURN coalesce(cardinality(ids), 0);
END $$;

-- Without a status: completed and cancelled jobs.
CREATE OR REPLACE FUNCTION queuety.purge(older_than interval, status text = NULL, queue text = NULL)
RETURNS bigint
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    cutoff timestamptz;
    row_ids tid[];
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN older_than IS NULL OR older_than NOT BETWEEN '0' AND '1000 years'
            THEN format('older_than must be from 0 to 1000 years, got %L', older_than)
        WHEN status NOT IN ('completed', 'cancelled', 'buried')
            THEN format('status must be completed, cancelled or buried, got %L', left(status, 60))
    END);
    cutoff := clock_timestamp() - older_than;
    IF status = 'buried' THEN
        row_ids := ARRAY(
            SELECT h.ctid FROM queuety.history h
            WHERE h.status = 'buried' AND h.finished_at <= cutoff AND h.queue = coalesce(queue, h.queue)
            FOR UPDATE SKIP LOCKED);
    ELSE
        row_ids := ARRAY(
            SELECT h.ctid FROM queuety.history h
            WHERE h.status <> 'buried' AND h.finished_at <= cutoff
                AND h.status = coalesce(status, h.status) AND h.queue = coalesce(queue, h.queue)
            FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN queuety.forget(row_ids);
END $$;

CREATE OR REPLACE FUNCTION queuety.set_retention(keep interval) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(format('retention must be from 0 to 1000 years, got %L', keep))
    WHERE keep IS NULL OR keep NOT BETWEEN '0' AND '1000 years';
    UPDATE queuety.installation SET retention = keep WHERE retention <> keep;
$$;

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
