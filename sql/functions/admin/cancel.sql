-- Cancelling jobs and batches.

-- Marks the running jobs among these, which the caller has locked, and tells their workers to stop them. They end
-- as cancelled whatever the workers then report. Returns whether it marked any.
CREATE OR REPLACE FUNCTION queuety.cancel_running(job_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    worker_ids bigint[];
BEGIN
    WITH running AS (
        UPDATE queuety.job j SET verdict = 'cancelled'
        WHERE j.id = ANY (job_ids) AND j.claim IS NOT NULL AND j.verdict IS DISTINCT FROM 'cancelled'
        RETURNING j.worker_id
    )
    SELECT array_agg(DISTINCT r.worker_id) INTO worker_ids FROM running r;
    PERFORM queuety.announce_stop(worker_id) FROM unnest(worker_ids) worker_id;
    RETURN worker_ids IS NOT NULL;
END $$;

-- Cancels jobs that the caller has locked, and returns whether anything changed.
CREATE OR REPLACE FUNCTION queuety.cancel_locked(job_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    has_marked CONSTANT boolean := queuety.cancel_running(job_ids);
BEGIN
    RETURN queuety.cancel_pending(job_ids) > 0 OR has_marked;
END $$;

CREATE OR REPLACE FUNCTION queuety.with_steps(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT named.id FROM unnest(job_ids) AS named (id) WHERE coalesce(
            (SELECT queuety.has_steps(j.options) FROM queuety.job j WHERE j.id = named.id),
            (SELECT queuety.has_steps(h.options) FROM queuety.history h WHERE h.id = named.id)));
END $$;

-- As cancel_locked, with the children of their runs. Of a finished job it cancels only the descendants.
CREATE OR REPLACE FUNCTION queuety.cancel_with_descendants(job_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    parent_ids CONSTANT bigint[] := queuety.with_steps(job_ids);
    has_changed CONSTANT boolean := queuety.cancel_locked(job_ids);
BEGIN
    IF parent_ids <> '{}' THEN
        PERFORM queuety.cancel_children(parent_ids);
    END IF;
    RETURN has_changed;
END $$;

CREATE OR REPLACE FUNCTION queuety.cancel(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.job j WHERE j.id = cancel.id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF NOT queuety.cancel_with_descendants(ARRAY[id]) THEN
        RETURN false;
    END IF;
    PERFORM queuety.record_action('cancel', ARRAY[id]);
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION queuety.cancel_batch(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    batch queuety.batch;
    members bigint[];
BEGIN
    SELECT * INTO batch FROM queuety.batch b WHERE b.id = cancel_batch.id;
    -- The jobs are locked before their batch. Every other cancellation does the same.
    members := ARRAY(
        SELECT j.id FROM queuety.job j
        WHERE j.id BETWEEN batch.first_job_id AND batch.last_job_id AND j.batch_id = batch.id
        ORDER BY j.id FOR UPDATE);
    UPDATE queuety.batch b SET cancelled_at = clock_timestamp()
    WHERE b.id = batch.id AND b.cancelled_at IS NULL AND b.finished_at IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM queuety.cancel_with_descendants(members);
    PERFORM queuety.record_action('cancel_batch', members);
    RETURN true;
END $$;
