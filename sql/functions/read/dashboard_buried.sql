-- Buried jobs by what buried them. Each call reads a bounded stretch, newest first.

-- The newest buried jobs of each queue. The queues share the 10,000 rows that one call may read, and
-- is_cut says that a queue has used up its share and may have more.
CREATE OR REPLACE FUNCTION queuety.newest_buried(queue_name text, before_id bigint)
RETURNS TABLE (id bigint, queue text, handler text, error_type text, error text,
    finished_at timestamptz, is_cut boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    queues CONSTANT text[] :=
        CASE WHEN queue_name IS NULL THEN queuety.buried_queues() ELSE ARRAY[queue_name] END;
    share CONSTANT int := greatest(10000 / greatest(cardinality(queues), 1), 100);
BEGIN
    RETURN QUERY
    SELECT b.id, b.queue, b.handler, split_part(b.error, ': ', 1), b.error, b.finished_at, b.is_cut
    FROM unnest(queues) AS wanted (queue), LATERAL (
        SELECT newest.*, count(*) OVER () = share AS is_cut FROM (
            SELECT h.id, h.queue, h.handler, h.finished_at,
                coalesce(left(h.last_error, 200), '') AS error
            FROM queuety.history h
            -- With `queue =`, the planner might walk the primary key. A range needs history_buried.
            WHERE h.status = 'buried' AND h.queue >= wanted.queue AND h.queue <= wanted.queue
                AND (h.queue, h.id) < (wanted.queue, coalesce(before_id, 9223372036854775807))
            ORDER BY h.queue DESC, h.id DESC LIMIT share) newest) b;
END $$;

-- The largest groups by queue, handler and type of error, each with its commonest messages.
CREATE OR REPLACE FUNCTION queuety.dashboard_buried_groups(queue_name text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH by_message AS (
        SELECT b.queue, b.handler, b.error_type, b.error, count(*), bool_or(b.is_cut) AS is_cut,
            max(b.finished_at) AS buried_at
        FROM queuety.newest_buried(queue_name, NULL) b GROUP BY 1, 2, 3, 4
    ), ranked AS (
        SELECT m.*, row_number() OVER (
            PARTITION BY m.queue COLLATE "C", m.handler COLLATE "C", m.error_type COLLATE "C"
            ORDER BY m.count DESC, m.buried_at DESC) AS rank
        FROM by_message m
    ), by_type AS (
        SELECT r.queue, r.handler, r.error_type, sum(r.count) AS count,
            bool_or(r.is_cut) AS is_partial, max(r.buried_at) AS buried_at,
            count(*) AS different_messages,
            jsonb_agg(jsonb_build_object('error', r.error, 'count', r.count) ORDER BY r.rank)
                FILTER (WHERE r.rank <= 3) AS messages
        FROM ranked r GROUP BY 1, 2, 3 ORDER BY 4 DESC, 1, 2, 3 LIMIT 100
    )
    SELECT to_jsonb(ARRAY(SELECT t FROM by_type t))
$$;

-- wanted_error is a type of error, or the first 200 characters of a job's last error. next_before is
-- the before_id to go on with, or NULL at the end.
CREATE OR REPLACE FUNCTION queuety.match_buried(
    queue_name text, handler_name text, wanted_error text, before_id bigint, most int,
    OUT ids bigint[], OUT next_before bigint
)
LANGUAGE sql STABLE AS $$
    WITH stretch AS (
        SELECT * FROM queuety.newest_buried(queue_name, before_id)
    ), frontier (id) AS (  -- below it, some queue has jobs that were not read
        SELECT max(cut.id) FROM (SELECT min(s.id) AS id FROM stretch s WHERE s.is_cut
                                 GROUP BY s.queue) cut
    ), matched (ids) AS (
        SELECT ARRAY(
            SELECT s.id FROM stretch s
            WHERE s.id >= coalesce((SELECT f.id FROM frontier f), 0)
                AND s.handler = coalesce(handler_name, s.handler)
                AND coalesce(wanted_error, s.error) IN (s.error, s.error_type)
            ORDER BY s.id DESC LIMIT most + 1)
    )
    SELECT m.ids[:most], CASE WHEN cardinality(m.ids) > most THEN m.ids[most] ELSE f.id END
    FROM matched m, frontier f
$$;

CREATE OR REPLACE FUNCTION queuety.dashboard_buried_jobs(
    queue_name text, handler_name text, wanted_error text, before_id bigint, most int
) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object('jobs', queuety.dashboard_jobs(m.ids), 'next', m.next_before)
    FROM queuety.match_buried(queue_name, handler_name, wanted_error, before_id, most) m
$$;
