-- Cancelling jobs and batches.

-- Cancels jobs that the caller has locked, and returns whether anything changed. A running job is only
-- marked, and its worker is told to stop it. It ends as cancelled whatever the worker then reports.
CREATE OR REPLACE FUNCTION queuety.cancel_locked(job_ids bigint[]) RETURNS boolean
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
    RETURN queuety.cancel_pending(job_ids) > 0 OR worker_ids IS NOT NULL;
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
