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

-- Cancels jobs that the caller has locked, and the children of their runs. Returns whether any of the jobs changed.
CREATE OR REPLACE FUNCTION queuety.cancel_locked(job_ids bigint[]) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    parent_ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM queuety.job j WHERE j.id = ANY (job_ids) AND j.options ? 'has_steps');
    has_marked CONSTANT boolean := queuety.cancel_running(job_ids);
    cancelled CONSTANT bigint := queuety.cancel_pending(job_ids);
BEGIN
    IF parent_ids <> '{}' THEN
        PERFORM queuety.cancel_children(parent_ids);
    END IF;
    RETURN has_marked OR cancelled > 0;
END $$;

CREATE OR REPLACE FUNCTION queuety.cancel(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.job j WHERE j.id = cancel.id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    RETURN queuety.cancel_locked(ARRAY[id]);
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
    PERFORM queuety.cancel_locked(members);
    RETURN true;
END $$;
