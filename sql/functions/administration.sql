-- What operators do to jobs and queues.

-- Makes a buried job pending for one more execution. Returns NULL if it is not buried, its own id
-- if it was revived, or the id of the unfinished twin that keeps it from being so.
CREATE OR REPLACE FUNCTION queuety.revive(job_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    old queuety.history;
    job queuety.job;
    twin_id bigint;
BEGIN
    SELECT * INTO old FROM queuety.history h WHERE h.id = job_id FOR UPDATE;
    IF old.status IS DISTINCT FROM 'buried' THEN
        RETURN NULL;
    END IF;

    job := queuety.draft_job(
        old.handler, jsonb_build_object('queue', old.queue, 'priority', old.priority), clock_timestamp());
    job.id := old.id;
    job.unique_key := old.unique_key;
    IF job.unique_key IS NOT NULL THEN
        twin_id := (queuety.take_unique_key(job, false)).id;
        IF twin_id IS NOT NULL THEN
            RETURN twin_id;
        END IF;
    END IF;
    job.options := coalesce(old.options, '{}') || '{"retried": true}';
    job.lane := queuety.lane_for(old.handler, old.options);
    job.payload := old.payload;
    job.payload_bytes := octet_length(old.payload::text);
    job.created_at := old.created_at;
    job.started_at := old.started_at;
    job.attempts := old.attempts;
    job.max_attempts := old.max_attempts;
    job.last_error := old.last_error;
    job.batch_id := old.batch_id;
    -- One that was buried for killing its process is still under suspicion.
    job.losses := coalesce(starts_with(old.last_error, 'WorkerLost'), false)::int;

    DELETE FROM queuety.history h WHERE h.id = job_id;
    INSERT INTO queuety.job VALUES (job.*);
    PERFORM queuety.advance_batch(job.batch_id, 0, -1, 0) WHERE job.batch_id IS NOT NULL;
    PERFORM queuety.announce(job.queue);
    RETURN job_id;
END $$;

CREATE OR REPLACE FUNCTION queuety.twin_message(job_id bigint, twin_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('job %s stays buried: it is unique, and its twin, job %s, has not finished; '
        'retry it afterwards, or cancel the twin', job_id, twin_id)
$$;

CREATE OR REPLACE FUNCTION queuety.retry(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    pending_id CONSTANT bigint := queuety.revive(id);
BEGIN
    IF pending_id <> id THEN
        RAISE EXCEPTION '%', queuety.twin_message(id, pending_id) USING ERRCODE = 'QP004';
    END IF;
    RETURN pending_id IS NOT NULL;
END $$;

-- Retries those that it can, warns of the others, and returns how many it retried.
CREATE OR REPLACE FUNCTION queuety.retry_each(job_ids bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job_id bigint;
    pending_id bigint;
    retried bigint := 0;
BEGIN
    FOREACH job_id IN ARRAY job_ids LOOP
        pending_id := queuety.revive(job_id);
        IF pending_id = job_id THEN
            retried := retried + 1;
        ELSIF pending_id IS NOT NULL THEN
            RAISE WARNING '%', queuety.twin_message(job_id, pending_id) USING ERRCODE = 'QP004';
        END IF;
    END LOOP;
    RETURN retried;
END $$;

CREATE OR REPLACE FUNCTION queuety.retry_buried(queue text = NULL) RETURNS bigint
LANGUAGE sql AS $$
    SELECT queuety.retry_each(ARRAY(
        SELECT h.id FROM queuety.history h
        WHERE h.status = 'buried' AND (retry_buried.queue IS NULL OR h.queue = retry_buried.queue)
        ORDER BY h.batch_id, h.id))  -- batches are locked in order of id
$$;

-- A running job gets a verdict: its worker is told to stop it, and it ends cancelled whatever the
-- worker then reports. Returns whether anything changed.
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
    PERFORM pg_notify('queuety_cancel', worker_id::text) FROM unnest(worker_ids) worker_id;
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

CREATE OR REPLACE FUNCTION queuety.is_paused(queue_name text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.paused_queue p WHERE p.queue = queue_name);
END $$;

CREATE OR REPLACE FUNCTION queuety.pause(queue text) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(queuety.name_problem('queue', queue));
    INSERT INTO queuety.paused_queue VALUES (pause.queue) ON CONFLICT DO NOTHING;
    SELECT queuety.announce_room();  -- its jobs' reservations no longer count
$$;

CREATE OR REPLACE FUNCTION queuety.resume(queue text) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(queuety.name_problem('queue', queue));
    DELETE FROM queuety.paused_queue p WHERE p.queue = resume.queue;
    SELECT queuety.announce(queue);
$$;
