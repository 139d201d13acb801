-- Correcting the payload of a pending or buried job.

-- Moves a pending job to the unique key of its new payload. The caller has locked the job.
--
-- Whoever holds the lock of the old key may be waiting for this job, so that key is freed only if it is not
-- locked. A dispatcher checks that the key's holder still has that key, and otherwise takes it over.
CREATE OR REPLACE FUNCTION queuety.change_unique_key(job_id bigint, old_key bytea, new_key bytea) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
    twin_id bigint;
BEGIN
    job.id := job_id;
    job.unique_key := new_key;
    twin_id := (queuety.take_unique_key(job, false)).id;
    IF twin_id IS NOT NULL THEN
        RAISE EXCEPTION 'job % keeps its payload: it is unique, and job % has the new one and has not finished',
            job_id, twin_id USING ERRCODE = 'QP004';
    END IF;
    PERFORM queuety.set_holder(old_key, 0, held.xmin) FROM (
        SELECT u.xmin FROM queuety.unique_job u
        WHERE u.key = old_key AND queuety.holder_of(u.key, u.job_id, u.xmin) = job.id FOR UPDATE SKIP LOCKED) held;
END $$;

-- Returns false if the job is neither pending nor buried. A buried job holds no key, so it meets any twin when it
-- is retried.
CREATE OR REPLACE FUNCTION queuety.set_payload(id bigint, payload jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    by_payload CONSTANT jsonb := '{"is_unique": true}';
    bytes int;
    old record;
    new_key bytea;
BEGIN
    PERFORM queuety.refuse('payload must be JSON, got NULL') WHERE payload IS NULL;
    bytes := queuety.measure_payload(payload);
    IF NOT queuety.lock_if_status(id, '{pending, buried}') THEN
        RETURN false;
    END IF;
    SELECT * INTO old FROM (
        SELECT j.handler, j.payload, j.unique_key, true AS is_pending FROM queuety.job j WHERE j.id = id
        UNION ALL
        SELECT h.handler, h.payload, h.unique_key, false FROM queuety.history h WHERE h.id = id
        LIMIT 1) job;
    new_key := old.unique_key;
    IF old.unique_key IS NOT NULL AND old.unique_key = queuety.unique_key_for(old.handler, old.payload, by_payload) THEN
        new_key := queuety.unique_key_for(old.handler, payload, by_payload);
    END IF;
    PERFORM queuety.record_action('set_payload', ARRAY[id], old.payload);

    IF old.is_pending THEN
        PERFORM queuety.change_unique_key(id, old.unique_key, new_key) WHERE new_key <> old.unique_key;
        UPDATE queuety.job j SET payload = payload, payload_bytes = bytes, unique_key = new_key WHERE j.id = id;
        -- Claims skip the job while we hold its lock, so tell the workers when we commit.
        PERFORM queuety.announce(j.queue) FROM queuety.job j WHERE j.id = id;
    ELSE
        UPDATE queuety.history h SET payload = payload, unique_key = new_key WHERE h.id = id;
    END IF;
    RETURN true;
END $$;
