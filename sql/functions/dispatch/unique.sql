-- Unique jobs, and replacing a pending one.

-- Text that is equal exactly when the values are: jsonb sorts keys, but keeps 1.0 apart from 1.
CREATE OR REPLACE FUNCTION queuety.canonical_text(value jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value::text COLLATE "C" !~ '\.\d*0\M' THEN value::text
        -- Strings match first and are put back as they are; numbers lose their trailing zeros.
        ELSE regexp_replace(value::text COLLATE "C",
            '("(?:[^"\\]|\\.)*")|(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)', '\1\2', 'g') END
$$;

CREATE OR REPLACE FUNCTION queuety.unique_key_for(handler text, payload jsonb, options jsonb)
RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(CASE
        WHEN options ? 'unique_key' THEN jsonb_build_array(handler, 'key', options -> 'unique_key')::text
        WHEN options -> 'is_unique' = 'true'
            THEN queuety.canonical_text(jsonb_build_array(handler, 'payload', payload))
    END, 'UTF8'))
$$;

-- The job's status, or NULL once it has finished. A pending job stays locked, so that no worker
-- starts it before this transaction ends. A running one must not, or its worker could not finish
-- it. Under REPEATABLE READ, the attempt to lock fails if the snapshot's view of the job is stale.
CREATE OR REPLACE FUNCTION queuety.hold_if_pending(job_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    is_running boolean;
BEGIN
    SELECT j.claim IS NOT NULL INTO is_running FROM queuety.job j WHERE j.id = job_id FOR KEY SHARE;
    IF is_running THEN
        RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolls this block back, which lets the lock go
    END IF;
    RETURN CASE WHEN FOUND THEN 'pending' END;
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    RETURN 'processing';
END $$;

-- Finds the job's unfinished twin, or makes the key its own. With a twin that does not stand in for
-- it, the job is that running twin's successor.
CREATE OR REPLACE FUNCTION queuety.take_unique_key(
    job queuety.job, replacing boolean, OUT id bigint, OUT stands_in boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    holder_id bigint;
    status text;
BEGIN
    LOOP
        -- Waits for a twin that is not yet committed.
        INSERT INTO queuety.unique_job VALUES (job.unique_key, job.id) ON CONFLICT DO NOTHING;
        stands_in := false;
        EXIT WHEN FOUND;

        IF replacing THEN  -- two replacements take turns
            PERFORM FROM queuety.unique_job u WHERE u.key = job.unique_key FOR UPDATE;
        END IF;
        SELECT u.job_id INTO holder_id FROM queuety.unique_job u WHERE u.key = job.unique_key;
        status := queuety.hold_if_pending(holder_id);
        id := CASE WHEN status IS NOT NULL THEN holder_id END;
        stands_in := coalesce(status = 'pending' OR (status = 'processing' AND NOT replacing), false);

        IF status = 'pending' THEN
            UPDATE queuety.job j
            SET payload = job.payload, payload_bytes = job.payload_bytes,
                available_at = job.available_at
            WHERE replacing AND j.id = holder_id;
            -- Workers passed it over while it was locked.
            PERFORM queuety.announce(j.queue) FROM queuety.job j WHERE j.id = holder_id;
        END IF;
        EXIT WHEN stands_in;

        UPDATE queuety.unique_job u SET job_id = job.id
        WHERE u.key = job.unique_key AND u.job_id = holder_id;
        EXIT WHEN FOUND;
        id := NULL;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION queuety.free_unique_keys() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    freed record;
    predecessor_id bigint;
BEGIN
    -- A key that a dispatcher has locked is left to it: it will find that the job has finished.
    FOR freed IN
        SELECT held.* FROM finished f, LATERAL (
            SELECT u.key, u.job_id FROM queuety.unique_job u
            WHERE u.key = f.unique_key AND u.job_id = f.id FOR UPDATE SKIP LOCKED) held
        WHERE f.unique_key IS NOT NULL
    LOOP
        -- A successor that is cancelled while it waits gives the key back.
        SELECT d.parent_id INTO predecessor_id FROM queuety.dependency d
        WHERE d.child_id = freed.job_id AND d.any_outcome AND d.state <> 'met';
        IF FOUND THEN
            UPDATE queuety.unique_job u SET job_id = predecessor_id WHERE u.key = freed.key;
        ELSE
            DELETE FROM queuety.unique_job u WHERE u.key = freed.key;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE TRIGGER free_unique_keys AFTER INSERT ON queuety.history
REFERENCING NEW TABLE AS finished FOR EACH STATEMENT EXECUTE FUNCTION queuety.free_unique_keys();
