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

CREATE OR REPLACE FUNCTION queuety.cancel(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    has_steps boolean;
    has_changed boolean;
BEGIN
    SELECT queuety.has_steps(j.options) INTO has_steps FROM queuety.job j WHERE j.id = cancel.id FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    has_changed := queuety.cancel_locked(ARRAY[id]);
    IF has_steps THEN
        PERFORM queuety.cancel_children(ARRAY[id]);
    END IF;
    RETURN has_changed;
END $$;

CREATE OR REPLACE FUNCTION queuety.cancel_batch(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    batch queuety.batch;
    members bigint[];
    parent_ids bigint[];
BEGIN
    SELECT * INTO batch FROM queuety.batch b WHERE b.id = cancel_batch.id;
    -- The jobs are locked before their batch. Every other cancellation does the same.
    SELECT coalesce(array_agg(member.id), '{}'), array_agg(member.id) FILTER (WHERE member.has_steps)
    INTO members, parent_ids FROM (
        SELECT j.id, queuety.has_steps(j.options) FROM queuety.job j
        WHERE j.id BETWEEN batch.first_job_id AND batch.last_job_id AND j.batch_id = batch.id
        ORDER BY j.id FOR UPDATE) member;
    UPDATE queuety.batch b SET cancelled_at = clock_timestamp()
    WHERE b.id = batch.id AND b.cancelled_at IS NULL AND b.finished_at IS NULL;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM queuety.cancel_locked(members);
    IF parent_ids IS NOT NULL THEN
        PERFORM queuety.cancel_children(parent_ids);
    END IF;
    RETURN true;
END $$;
