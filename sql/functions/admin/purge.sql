-- Deleting finished jobs.

-- Locks and returns those of these rows of history that can be deleted without waiting for anyone. A
-- job whose result is still to come has to stay. So has a child whose result its parent has yet to store, and
-- a cancelled parent whose children have yet to be cancelled.
CREATE OR REPLACE FUNCTION queuety.lock_deletable(row_ids tid[]) RETURNS tid[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT h.ctid FROM queuety.history h
        WHERE h.ctid = ANY (row_ids)
            AND (SELECT m.awaited_from FROM queuety.missing_result m
                 WHERE (m.job_id, m.claim) = (h.id, h.claim)) IS NULL
            AND CASE
                WHEN h.status = 'completed' AND h.options ? 'parent_id'
                    THEN NOT queuety.is_kept_for_parent(h.id, h.status)
                WHEN h.status = 'cancelled' AND queuety.has_steps(h.options)
                    THEN NOT queuety.has_children_to_cancel(h.id)
                ELSE true END
            AND (SELECT true FROM queuety.dependency d WHERE d.child_id = h.id AND (
                    SELECT true FROM queuety.dependency own WHERE own.ctid = d.ctid
                    FOR UPDATE SKIP LOCKED) IS NULL
                 LIMIT 1) IS NULL
        FOR UPDATE SKIP LOCKED);
END $$;

-- Deletes these rows of history, with their failures, edges and steps. The children of a job that had not
-- completed can never run now, and are cancelled. A line that one of them held goes on.
CREATE OR REPLACE FUNCTION queuety.forget(row_ids tid[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
    failed_ids bigint[];
    stepped_ids bigint[];
BEGIN
    WITH removed AS (
        DELETE FROM queuety.history h WHERE h.ctid = ANY (row_ids)
        RETURNING h.id, h.status, queuety.has_steps(h.options) AS has_steps
    )
    SELECT array_agg(r.id), array_agg(r.id) FILTER (WHERE r.status <> 'completed'),
        array_agg(r.id) FILTER (WHERE r.has_steps)
    INTO ids, failed_ids, stepped_ids FROM removed r;
    DELETE FROM queuety.failure f WHERE f.job_id = ANY (ids);
    DELETE FROM queuety.missing_result m WHERE m.job_id = ANY (ids);
    DELETE FROM queuety.dependency d WHERE d.child_id = ANY (ids);
    DELETE FROM queuety.parent_list l WHERE l.child_id = ANY (ids);
    PERFORM queuety.forget_steps(ids, stepped_ids);

    IF failed_ids IS NOT NULL THEN
        INSERT INTO queuety.purged_failure SELECT unnest(failed_ids), now() ON CONFLICT DO NOTHING;
        PERFORM queuety.free_held_lines(failed_ids);
        PERFORM queuety.settle_children(failed_ids);
        PERFORM queuety.settle_again_if_unsure(failed_ids);
        -- Nor can an old snapshot show the signals that a buried job has been sent since.
        PERFORM queuety.request_wake_checks(failed_ids)
        WHERE current_setting('transaction_isolation') <> 'read committed' AND queuety.may_have_signals();
    END IF;
    RETURN coalesce(cardinality(ids), 0);
END $$;

-- Without a status, it deletes completed and cancelled jobs.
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
            WHERE h.status = 'buried' AND h.finished_at <= cutoff AND h.queue = coalesce(queue, h.queue));
    ELSE
        row_ids := ARRAY(
            SELECT h.ctid FROM queuety.history h
            WHERE h.status <> 'buried' AND h.finished_at <= cutoff
                AND h.status = coalesce(status, h.status) AND h.queue = coalesce(queue, h.queue));
    END IF;
    PERFORM queuety.cancel_children(ARRAY(
        SELECT h.id FROM queuety.history h
        WHERE h.ctid = ANY (row_ids) AND h.status || '' = 'cancelled' AND queuety.has_steps(h.options)
        FOR UPDATE SKIP LOCKED));
    row_ids := queuety.lock_deletable(row_ids);
    PERFORM queuety.tidy_lines(NULL);
    PERFORM queuety.cancel_pending(ARRAY(
        SELECT d.child_id FROM queuety.history h, LATERAL (
            SELECT d.child_id FROM queuety.dependency d
            WHERE d.parent_id = h.id AND d.state <> 'met' AND NOT d.any_outcome OFFSET 0) d
        WHERE h.ctid = ANY (row_ids) AND h.status <> 'completed'));
    RETURN queuety.forget(row_ids);
END $$;
