-- Moving finished jobs from queuety.job to queuety.history.
--
-- Whatever must follow a job's end is a trigger on history, so that it happens however the job ends:
-- enqueue_hooks (finish/burial_hooks.sql), free_unique_keys (dispatch/unique.sql), release_children
-- (flow/settling.sql) and track_batches (flow/batches.sql). They fire in that order.
-- Only the first installation creates them, since replacing a trigger would lock the table. For the
-- same reason no trigger can be added, so this function itself tells limits, order keys, expiry and runs.
-- So does complete_alone (finish/results.sql), the only other way into history.

-- The caller has locked the jobs. The arrays are parallel, and a NULL status means 'completed'.
CREATE OR REPLACE FUNCTION queuety.archive(
    row_ids tid[], statuses text[], microseconds bigint[] = NULL, results jsonb = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    groups text[];
    queues text[];
    leaving_ids bigint[];
    holding_ids bigint[];
    watched_ids bigint[];
    parent_ids bigint[];
    cancelled_ids bigint[];
BEGIN
    WITH moved AS (
        DELETE FROM queuety.job j
        USING unnest(row_ids, statuses, microseconds) AS ended (row_id, status, microseconds)
        WHERE j.ctid = ended.row_id
        RETURNING j.*, ended.status, ended.microseconds
    ), kept AS (
        INSERT INTO queuety.history
        SELECT m.id, m.available_at, m.created_at, m.started_at, at, m.claim, m.batch_id,
            m.microseconds, m.priority, m.attempts, m.max_attempts, coalesce(m.status, 'completed'),
            m.queue, m.handler, m.payload, m.options, m.unique_key,
            CASE WHEN m.claim IS NULL AND m.status = 'cancelled' AND queuety.deadline_in(m.options) <= at
                THEN queuety.expiry_error(m.options, m.last_error) ELSE m.last_error END,
            CASE WHEN m.status IS NULL AND results IS NOT NULL THEN results -> m.id::text END,
            m.progress
        FROM moved m
    )
    -- One plain aggregate, since a job that ends alone pays for setting up each node of the plan.
    SELECT array_agg(m.held_group) FILTER (WHERE m.held_group IS NOT NULL), array_agg(m.queue),
        array_agg(m.id) FILTER (WHERE m.options ? 'order_key' AND NOT queuety.holds_line(m.status, m.options)),
        array_agg(m.id) FILTER (WHERE m.options ? 'order_key' AND queuety.holds_line(m.status, m.options)),
        array_agg(m.id) FILTER (WHERE m.options ? 'expires_at'),
        array_agg((m.options -> 'parent_id')::bigint) FILTER (WHERE m.options ? 'parent_id'),
        array_agg(m.id) FILTER (WHERE m.status = 'cancelled' AND queuety.has_steps(m.options))
    INTO groups, queues, leaving_ids, holding_ids, watched_ids, parent_ids, cancelled_ids FROM moved m;
    IF cardinality(row_ids) > 1 THEN
        SELECT ARRAY(SELECT DISTINCT unnest(groups)), ARRAY(SELECT DISTINCT unnest(queues)) INTO groups, queues;
    END IF;
    PERFORM queuety.free_places(groups, queues);
    IF leaving_ids IS NOT NULL THEN
        PERFORM queuety.leave_lines(leaving_ids);
    END IF;
    IF holding_ids IS NOT NULL THEN
        PERFORM queuety.hold_lines(holding_ids);
    END IF;
    IF watched_ids IS NOT NULL THEN
        PERFORM queuety.forget_deadlines(watched_ids);
    END IF;
    IF parent_ids IS NOT NULL OR cancelled_ids IS NOT NULL THEN
        PERFORM queuety.wake_relatives(parent_ids, cancelled_ids);
    END IF;
END $$;
