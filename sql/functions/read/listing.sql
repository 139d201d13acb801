-- Pages of jobs, newest first. Each is one piece of a search (read/matching.sql). Its "next" is the before_id to
-- go on with, or NULL at the end; a page can be short, or empty, and yet not be the last.

-- Returns {"jobs", "next", "searched", "oldest_id", "newest_id"}. The last two are those of all stored jobs, and so
-- tell how far a search has got.
CREATE OR REPLACE FUNCTION queuety.find_jobs(filter jsonb = '{}', before_id bigint = NULL, most int = 50) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('jobs', queuety.job_summaries(piece.ids), 'next', piece.next_before,
        'searched', piece.searched, 'oldest_id', queuety.oldest_job_id(), 'newest_id', queuety.newest_job_id())
    FROM queuety.match_jobs(filter, before_id, most) piece
$$;

-- Returns {"jobs", "next"}, with whole rows of queuety_jobs. A page ends once it has 8 MB of them.
CREATE OR REPLACE FUNCTION queuety.find_job_records(filter jsonb = '{}', before_id bigint = NULL, most int = 50)
RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    piece CONSTANT record := queuety.match_jobs(filter, before_id, most);
    next_before bigint := piece.next_before;
    jobs json[] := '{}';
    bytes bigint := 0;
BEGIN
    FOR place IN 1 .. cardinality(piece.ids) LOOP
        IF bytes >= 8000000 THEN
            next_before := piece.ids[place - 1];
            EXIT;
        END IF;
        jobs[place] := (SELECT queuety.readable(to_json(v)) FROM queuety.jobs v WHERE v.id = piece.ids[place] LIMIT 1);
        bytes := bytes + octet_length(jobs[place]::text);
    END LOOP;
    RETURN json_build_object('jobs', jobs, 'next', next_before);
END $$;

-- What version 0.1 calls.
CREATE OR REPLACE FUNCTION queuety.list_jobs(
    queue text = NULL, status text = NULL, handler text = NULL, before_id bigint = NULL,
    most int = 50
) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('jobs', queuety.job_summaries(piece.ids), 'next', piece.next_before)
    FROM queuety.match_jobs(
        jsonb_strip_nulls(jsonb_build_object('queue', queue, 'status', status, 'handler', handler)), before_id, most) piece
$$;

-- Only for a list_jobs of version 0.1 that is under way when an upgrade commits.
CREATE OR REPLACE FUNCTION queuety.newest_before(before_id bigint, status text) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT greatest(
        (SELECT max(j.id) FROM queuety.job j
         WHERE j.id < before_id AND coalesce(status = 'pending', true)),
        (SELECT max(h.id) FROM queuety.history h
         WHERE h.id < before_id AND newest_before.status IS DISTINCT FROM 'pending'))
$$;
