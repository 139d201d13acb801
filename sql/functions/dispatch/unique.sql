-- Unique jobs, and `replace`. Two jobs with the same unique key are called twins.
--
-- queuety.unique_job names the newest job under each key. Dispatchers lock that row, not the row of
-- a running job, whose worker must stay free to finish it.

-- Text that is the same for two values exactly when they are equal. jsonb's own text would not do:
-- it sorts keys, but writes 1.0 differently from 1.
CREATE OR REPLACE FUNCTION queuety.canonical_text(value jsonb) RETURNS text
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    written CONSTANT text COLLATE "C" := value::text;
BEGIN
    -- The first test only spares most values the second, which is slower.
    RETURN CASE WHEN written NOT LIKE '%.%0%' OR written !~ '\.\d*0\M' THEN written
        -- Strings match first and are put back as they are; numbers lose their trailing zeros.
        ELSE regexp_replace(written, '("(?:[^"\\]|\\.)*")|(\.\d*[1-9])0+(?!\d)|\.0+(?!\d)', '\1\2', 'g') END;
END $$;

CREATE OR REPLACE FUNCTION queuety.unique_key_for(handler text, payload jsonb, options jsonb)
RETURNS bytea
LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(CASE
        WHEN options ->> 'unique_key' IS NOT NULL
            THEN jsonb_build_array(handler, 'key', options -> 'unique_key')::text
        WHEN options -> 'is_unique' = 'true'
            THEN queuety.canonical_text(jsonb_build_array(handler, 'payload', payload))
    END, 'UTF8'))
$$;

-- A job that has steps counts as running until it ends, since a new payload would not fit what it has stored.
CREATE OR REPLACE FUNCTION queuety.counts_as_running(claim bigint, options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT claim IS NOT NULL OR queuety.has_steps(options)
$$;

-- Returns the job's status, or 'expired' for a pending job past its deadline, or NULL if it has finished.
-- A job whose payload was corrected may have given up the key, and then counts as finished.
--
-- A pending job stays locked, so that it starts only after this transaction has committed and sees
-- its writes. A running job must not stay locked, or its worker could not finish it. It is locked for
-- a moment all the same, because under REPEATABLE READ that fails if the job has changed since the
-- snapshot was taken.
CREATE OR REPLACE FUNCTION queuety.hold_if_pending(job_id bigint, key bytea = NULL) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    is_running boolean;
    has_expired boolean;
    has_other_key boolean;
BEGIN
    SELECT queuety.counts_as_running(j.claim, j.options), queuety.is_past_deadline(j.options), j.unique_key <> key
    INTO is_running, has_expired, has_other_key FROM queuety.job j WHERE j.id = job_id FOR KEY SHARE;
    IF is_running OR has_other_key THEN
        RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back releases the lock
    END IF;
    RETURN CASE WHEN has_expired THEN 'expired' WHEN FOUND THEN 'pending' END;
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    RETURN CASE WHEN has_other_key IS NOT true THEN 'processing' END;
END $$;

-- As hold_if_pending, but sure of an 'expired'. A job that has expired will never run, so it must not stand in
-- for a new one, although no worker has cancelled it yet.
--
-- FOR KEY SHARE neither waits for a renewal nor notices one, so the deadline that it read may be an old one.
-- A renewer holds the key until it commits. We wait for that first, since it may have yet to update the job.
-- Above READ COMMITTED, FOR SHARE then fails if the job was renewed after the snapshot was taken.
CREATE OR REPLACE FUNCTION queuety.hold_twin(unique_key bytea, twin_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    status CONSTANT text := queuety.hold_if_pending(twin_id, unique_key);
BEGIN
    IF status IS DISTINCT FROM 'expired' THEN
        RETURN status;
    END IF;
    PERFORM FROM queuety.unique_job u WHERE u.key = hold_twin.unique_key FOR UPDATE;
    PERFORM FROM queuety.job j WHERE j.id = twin_id FOR SHARE;
    PERFORM queuety.apply_replacement(twin_id);  -- this transaction may have renewed it
    RETURN queuety.hold_if_pending(twin_id, unique_key);
END $$;

-- The twin that was running when this job replaced it, unless that is known to have ended. If the job also
-- names that twin as a parent, only the key tells it from the others.
CREATE OR REPLACE FUNCTION queuety.awaited_twin(job_id bigint, job_key bytea) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT d.parent_id FROM queuety.dependency d
    WHERE d.child_id = job_id AND d.state <> 'met'
        AND (d.any_outcome OR (SELECT j.unique_key FROM queuety.job j WHERE j.id = d.parent_id) = job_key)
    LIMIT 1
$$;

-- Looks for an unfinished twin of the job, and returns its id if there is one.
--
--   No twin: the job takes the key.
--   stands_in is true: the twin takes the job's place. With `replace`, it has been given the job's
--     payload, due time and deadline.
--   stands_in is false: `replace` found the twin running. The twin stays, and the job takes the key
--     and must wait for it.
CREATE OR REPLACE FUNCTION queuety.take_unique_key(
    job queuety.job, replacing boolean, OUT id bigint, OUT stands_in boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    holder_id bigint;
    status text;
BEGIN
    LOOP
        -- If another transaction has inserted this key, this waits until that one ends.
        INSERT INTO queuety.unique_job VALUES (job.unique_key, job.id) ON CONFLICT DO NOTHING;
        stands_in := false;
        EXIT WHEN FOUND;

        IF replacing THEN  -- a second replacement waits here for the first
            PERFORM FROM queuety.unique_job u WHERE u.key = job.unique_key FOR UPDATE;
        END IF;
        SELECT queuety.holder_of(u.key, u.job_id, u.xmin) INTO holder_id
        FROM queuety.unique_job u WHERE u.key = job.unique_key;
        id := holder_id;
        status := queuety.hold_twin(job.unique_key, id);
        -- A holder that will never run leaves the twin that it was waiting for. That goes for one that has been
        -- cancelled too, since it cannot hand the key back while a dispatcher has that locked.
        IF status IS NULL OR status = 'expired' THEN
            id := (SELECT * FROM queuety.awaited_twin(holder_id, job.unique_key));
            status := CASE WHEN id IS NOT NULL THEN nullif(queuety.hold_twin(job.unique_key, id), 'expired') END;
            id := CASE WHEN status IS NOT NULL THEN id END;
        END IF;
        stands_in := coalesce(status = 'pending' OR (status = 'processing' AND NOT replacing), false);

        IF status = 'pending' THEN
            PERFORM queuety.replace_twin(id, job) WHERE replacing;
            -- Claims skip the job while we hold its lock, so tell the workers when we commit.
            PERFORM queuety.announce(j.queue) FROM queuety.job j WHERE j.id = take_unique_key.id;
        END IF;
        EXIT WHEN stands_in;

        PERFORM queuety.set_holder(held.key, job.id, held.xmin) FROM (
            SELECT u.key, u.xmin FROM queuety.unique_job u
            WHERE u.key = job.unique_key AND queuety.holder_of(u.key, u.job_id, u.xmin) = holder_id
            FOR UPDATE) held;
        EXIT WHEN FOUND;
        id := NULL;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION queuety.free_unique_keys() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    -- For a job that ends alone, this costs far less than setting up the query below.
    PERFORM FROM finished f WHERE f.unique_key IS NOT NULL;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A key that a dispatcher has locked is skipped. That dispatcher, or the next one, will find
    -- that the job has finished, and take the key over.
    PERFORM queuety.set_holder(f.unique_key, coalesce((
        -- If this job was cancelled while it waited for its running twin, the key goes back to that.
        SELECT * FROM queuety.awaited_twin(f.id, f.unique_key)), 0), held.xmin)
    FROM finished f, LATERAL (
        SELECT u.xmin FROM queuety.unique_job u
        WHERE u.key = f.unique_key AND queuety.holder_of(u.key, u.job_id, u.xmin) = f.id
        FOR UPDATE SKIP LOCKED) held
    WHERE f.unique_key IS NOT NULL;
    RETURN NULL;
END $$;

IF installed_version < 1 THEN
    CREATE TRIGGER free_unique_keys AFTER INSERT ON queuety.history
    REFERENCING NEW TABLE AS finished FOR EACH STATEMENT EXECUTE FUNCTION queuety.free_unique_keys();
END IF;
