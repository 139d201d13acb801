-- The results of a job's parents, and of a batch's members, a page at a time.
--
-- A page is {"results": [entry, ...], "next"}. "next" is the cursor to go on with, or NULL at the end; a
-- page can be short, or empty, and yet not be the last. An entry is {"id", "status", "value", "loss",
-- "reason"}. Its "loss" is one of those in finish/results.sql, or else 'purged'.
--
-- These functions are stable, so a page has one snapshot, and finds a job that is just finishing once.

-- An entry for each of these jobs, until they have 4 MiB. Only a result's text shows how large it is,
-- since it may be stored compressed. So they are made one by one.
CREATE OR REPLACE FUNCTION queuety.result_entries(job_ids bigint[]) RETURNS json[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    job record;
    entry json;
    entries json[] := '{}';
    room bigint := 4 * 1024 * 1024;
BEGIN
    FOR job IN
        SELECT named.id, h.result, m.loss, m.reason, CASE
            WHEN m.awaited_from IS NOT NULL THEN 'processing'  -- as far as its result goes
            ELSE coalesce(h.status, (
                SELECT CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END
                FROM queuety.job j WHERE j.id = named.id)) END AS status
        FROM unnest(job_ids) AS named (id)
        LEFT JOIN LATERAL (
            SELECT own.status, own.claim, own.result FROM queuety.history own WHERE own.id = named.id OFFSET 0) h
            ON true
        LEFT JOIN LATERAL (
            SELECT * FROM queuety.missing_result own WHERE (own.job_id, own.claim) = (named.id, h.claim) OFFSET 0) m
            ON true
    LOOP
        IF job.loss IS NULL THEN
            job.reason := queuety.why_cut(job.result);
            job.loss := CASE WHEN job.reason IS NOT NULL THEN 'changed' END;
        END IF;
        entry := CASE WHEN job.status IS NULL
            THEN queuety.purged_entry(job.id, 'the job was purged, or deleted by retention')
            ELSE json_build_object(
                'id', job.id, 'status', job.status, 'value', job.result, 'loss', job.loss, 'reason', job.reason) END;
        entries := array_append(entries, entry);
        room := room - octet_length(entry::text);
        EXIT WHEN room <= 0;
    END LOOP;
    RETURN entries;
END $$;

CREATE OR REPLACE FUNCTION queuety.purged_entry(job_id bigint, reason text) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object('id', job_id, 'status', NULL, 'value', NULL, 'loss', 'purged', 'reason', reason)
$$;

-- One entry for each id in the job's `after`. Returns NULL if there is no such job.
CREATE OR REPLACE FUNCTION queuety.parent_results(job_id bigint, cursor jsonb = NULL) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    seen int := coalesce((cursor ->> 'seen')::int, 0);
    ids bigint[];
    entries json[];
BEGIN
    IF NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = job_id)
        AND NOT EXISTS (SELECT FROM queuety.history h WHERE h.id = job_id)
    THEN
        RETURN NULL;
    END IF;
    -- A job has no list if it has one parent, or was dispatched before lists were kept. The edge that
    -- `replace` makes from a running twin is met by any outcome, and that twin is no parent.
    ids := coalesce((SELECT l.parent_ids FROM queuety.parent_list l WHERE l.child_id = job_id), ARRAY(
        SELECT edge.parent_id FROM (
            SELECT d.parent_id FROM queuety.dependency d WHERE d.child_id = job_id AND NOT d.any_outcome OFFSET 0) edge
        ORDER BY edge.parent_id));
    entries := queuety.result_entries(ids[seen + 1 : seen + 1000]);
    seen := seen + cardinality(entries);
    RETURN json_build_object(
        'results', entries, 'next', CASE WHEN seen < cardinality(ids) THEN json_build_object('seen', seen) END);
END $$;

-- One entry for each member, in dispatch order. Returns NULL if there is no such batch.
--
-- Members are found by id range, a stretch at a time, and other jobs may lie among them. So only their
-- number shows that some were purged, and the last page then ends with a loss that has no id.
CREATE OR REPLACE FUNCTION queuety.batch_results(batch_id bigint, cursor jsonb = NULL) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    seen int := coalesce((cursor ->> 'seen')::int, 0);
    batch record;
    first_id bigint;
    last_id bigint;
    ids bigint[];
    entries json[];
BEGIN
    SELECT b.id, b.total, b.first_job_id, b.last_job_id INTO batch FROM queuety.batch b WHERE b.id = batch_id;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    first_id := coalesce((cursor ->> 'after')::bigint + 1, batch.first_job_id);
    last_id := least(first_id + 999, batch.last_job_id);
    ids := ARRAY(
        SELECT j.id FROM queuety.job j WHERE j.id BETWEEN first_id AND last_id AND j.batch_id = batch.id
        UNION ALL
        SELECT h.id FROM queuety.history h WHERE h.id BETWEEN first_id AND last_id AND h.batch_id = batch.id
        ORDER BY 1);
    entries := queuety.result_entries(ids);
    seen := seen + cardinality(entries);
    IF cardinality(entries) < cardinality(ids) THEN
        last_id := ids[cardinality(entries)];
    END IF;

    IF last_id < batch.last_job_id THEN
        RETURN json_build_object('results', entries, 'next', json_build_object('after', last_id, 'seen', seen));
    ELSIF seen < batch.total THEN
        entries := array_append(entries, queuety.purged_entry(
            NULL, format('%s of the %s jobs of batch %s were purged', batch.total - seen, batch.total, batch.id)));
    END IF;
    RETURN json_build_object('results', entries, 'next', NULL);
END $$;
