-- Saving a payload from a form, which may have been open while somebody else changed that payload.

-- Of the text, because jsonb's own hash takes 1.5 and 1.50 for the same.
CREATE OR REPLACE FUNCTION queuety.version_of(payload jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT to_hex(hashtextextended(payload::text COLLATE "C", 0))
$$;

CREATE OR REPLACE FUNCTION queuety.dashboard_payload_version(job_id bigint) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT queuety.version_of(v.payload) FROM queuety.jobs v WHERE v.id = job_id LIMIT 1);
END $$;

-- As set_payload, if the job's payload is still of this version. Returns 'saved', 'changed' or 'wrong status'.
--
-- It compares afterwards, with what set_payload has recorded under the job's lock. Locking the job first would make
-- set_payload hold it while it waits for a unique key.
CREATE OR REPLACE FUNCTION queuety.dashboard_set_payload(id bigint, payload jsonb, version text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT queuety.set_payload(id, payload) THEN
        RETURN 'wrong status';
    END IF;
    IF version IS DISTINCT FROM queuety.version_of((
        SELECT a.old_payload FROM queuety.action a WHERE a.job_id = id ORDER BY a.number DESC LIMIT 1))
    THEN
        RAISE no_data_found;
    END IF;
    RETURN 'saved';
EXCEPTION WHEN no_data_found THEN  -- the edit is undone
    PERFORM queuety.announce_jobs(ARRAY[id]);
    RETURN 'changed';
END $$;
