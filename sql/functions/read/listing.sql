-- Paging through jobs, newest first. An index for each filter would slow every job down, so a call
-- searches a bounded stretch of ids and says where to go on.

CREATE OR REPLACE FUNCTION queuety.newest_before(before_id bigint, status text) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT greatest(
        (SELECT max(j.id) FROM queuety.job j
         WHERE j.id < before_id AND coalesce(status = 'pending', true)),
        (SELECT max(h.id) FROM queuety.history h
         WHERE h.id < before_id AND newest_before.status IS DISTINCT FROM 'pending'))
$$;

-- Returns {"jobs", "next"}. The jobs come without payload or result. "next" is the before_id to go
-- on with, or NULL at the end; a page can be short, or empty, and yet not be the last.
CREATE OR REPLACE FUNCTION queuety.list_jobs(
    queue text = NULL, status text = NULL, handler text = NULL, before_id bigint = NULL,
    most int = 50
) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    stretch CONSTANT int := 100000;
    ids bigint[];
    searched_from bigint;
BEGIN
    PERFORM queuety.refuse(format('there is no status %L', left(status, 60)))
    WHERE status NOT IN ('pending', 'processing', 'completed', 'buried', 'cancelled');
    before_id := coalesce(before_id, 9223372036854775807);

    IF status = 'processing' THEN
        ids := ARRAY(
            SELECT r.id FROM (
                SELECT j.id, j.queue, j.handler FROM queuety.job j WHERE j.worker_id IS NOT NULL
                OFFSET 0) r
            WHERE r.id < before_id AND r.queue = coalesce(queue, r.queue)
                AND r.handler = coalesce(handler, r.handler)
            ORDER BY r.id DESC LIMIT most + 1);
    ELSIF status = 'buried' THEN
        WITH searched AS MATERIALIZED (
            SELECT newest.* FROM unnest(queuety.buried_queues()) AS named (name), LATERAL (
                SELECT h.id, h.handler FROM queuety.history h
                -- Written as a range, or the planner might walk the primary key.
                WHERE h.status = 'buried' AND h.queue >= name AND (h.queue, h.id) < (name, before_id)
                ORDER BY h.queue DESC, h.id DESC
                LIMIT CASE WHEN handler IS NULL THEN most + 1 ELSE stretch / 5 END) newest
            WHERE name = coalesce(queue, name) ORDER BY newest.id DESC LIMIT stretch / 5
        )
        SELECT ARRAY(SELECT s.id FROM searched s WHERE s.handler = coalesce(handler, s.handler)
                     ORDER BY s.id DESC LIMIT most + 1),
            (SELECT min(s.id) FROM searched s HAVING count(*) = stretch / 5)
        INTO ids, searched_from;
    ELSE
        searched_from := queuety.newest_before(before_id, status) - stretch;
        ids := ARRAY(
            (SELECT j.id FROM queuety.job j
             WHERE j.id >= searched_from AND j.id < before_id
                 AND (status IS NULL OR (status = 'pending' AND j.claim IS NULL))
                 AND j.queue = coalesce(queue, j.queue) AND j.handler = coalesce(handler, j.handler)
             ORDER BY j.id DESC LIMIT most + 1)
            UNION ALL
            (SELECT h.id FROM queuety.history h
             WHERE h.id >= searched_from AND h.id < before_id AND status IS DISTINCT FROM 'pending'
                 AND h.status = coalesce(status, h.status)
                 AND h.queue = coalesce(queue, h.queue) AND h.handler = coalesce(handler, h.handler)
             ORDER BY h.id DESC LIMIT most + 1)
            ORDER BY 1 DESC LIMIT most + 1);
        IF queuety.newest_before(searched_from, status) IS NULL THEN
            searched_from := NULL;
        END IF;
    END IF;

    RETURN jsonb_build_object(
        'next', CASE WHEN cardinality(ids) > most THEN ids[most] ELSE searched_from END,
        'jobs', ARRAY(
            SELECT to_jsonb(job) FROM (
                SELECT v.id, v.queue, v.handler, v.priority, v.status, v.attempts, v.max_attempts,
                    v.available_at, v.created_at, v.started_at, v.finished_at,
                    left(v.last_error, 300) AS last_error, queuety.is_shown_suspended(v.id) AS is_suspended
                FROM queuety.jobs v WHERE v.id = ANY (ids[:most])) job
            ORDER BY job.id DESC));
END $$;
