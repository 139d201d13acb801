-- Correcting the payload of a pending or buried job.

-- Returns the unfinished job that has this key, or else gives the key to this one.
CREATE OR REPLACE FUNCTION queuety.take_key_for(job_id bigint, key bytea) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
BEGIN
    job.id := job_id;
    job.unique_key := key;
    RETURN (queuety.take_unique_key(job, false)).id;
END $$;

-- Waits until no open transaction has this key, and keeps no lock.
CREATE OR REPLACE FUNCTION queuety.wait_for_key(job_id bigint, key bytea) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.take_key_for(job_id, key);
    RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back gives the key up again
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    NULL;
END $$;

-- Moves a pending job to the unique key of its new payload. The caller has locked the job.
--
-- Whoever has the lock of either key may be waiting for this job. So it soon gives up on the new key, and frees the old
-- one only if that is not locked. A dispatcher checks that a key's holder still has that key, or else takes it over.
CREATE OR REPLACE FUNCTION queuety.change_unique_key(id bigint, old_key bytea, new_key bytea) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
    twin_id CONSTANT bigint := queuety.take_key_for(id, new_key);
BEGIN
    IF twin_id IS NOT NULL THEN
        RAISE EXCEPTION 'job % keeps its payload: it is unique, and job % has the new one and has not finished',
            id, twin_id USING ERRCODE = 'QP004';
    END IF;
    PERFORM queuety.set_holder(old_key, 0, held.xmin) FROM (
        SELECT u.xmin FROM queuety.unique_job u
        WHERE u.key = old_key AND queuety.holder_of(u.key, u.job_id, u.xmin) = id FOR UPDATE SKIP LOCKED) held;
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
    LOOP
        BEGIN
            -- Not lock_if_status: whoever waits for a lock of an inner block that has ended waits for our whole
            -- transaction, even once this block is rolled back.
            IF queuety.lock_any_job(id) IN ('pending', 'buried') IS NOT true THEN
                RAISE no_data_found;
            END IF;
            SELECT * INTO old FROM (
                SELECT j.handler, j.payload, j.unique_key, true AS is_pending FROM queuety.job j WHERE j.id = id
                UNION ALL
                SELECT h.handler, h.payload, h.unique_key, false FROM queuety.history h WHERE h.id = id
                LIMIT 1) job;
            new_key := CASE WHEN old.unique_key IS NULL THEN NULL
                WHEN old.unique_key = queuety.unique_key_for(old.handler, old.payload, by_payload)
                    THEN queuety.unique_key_for(old.handler, payload, by_payload)
                ELSE old.unique_key END;
            PERFORM queuety.change_unique_key(id, old.unique_key, new_key) WHERE old.is_pending AND new_key <> old.unique_key;
            EXIT;
        EXCEPTION  -- either way, the job is unlocked again
            WHEN no_data_found THEN
                RETURN false;
            WHEN lock_not_available THEN
                IF new_key IS NULL THEN  -- it was the caller's own lock_timeout, on the job
                    RAISE;
                END IF;
                PERFORM queuety.wait_for_key(id, new_key);
                new_key := NULL;
        END;
    END LOOP;
    PERFORM queuety.record_action('set_payload', ARRAY[id], old.payload);

    IF old.is_pending THEN
        UPDATE queuety.job j SET payload = payload, payload_bytes = bytes, unique_key = new_key WHERE j.id = id;
        PERFORM queuety.end_reservations(ARRAY[id]);  -- any change to its row ends them
        -- Claims skip the job while we hold its lock, so tell the workers when we commit.
        PERFORM queuety.announce_jobs(ARRAY[id]);
    ELSE
        UPDATE queuety.history h SET payload = payload, unique_key = new_key WHERE h.id = id;
    END IF;
    RETURN true;
END $$;
