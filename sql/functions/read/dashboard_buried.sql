-- Buried jobs by what buried them. Each call reads a bounded stretch, newest first.

-- Reads `share` buried jobs of each of these queues, below its id in before_ids. The queues that have more then share
-- what is left of the budget, in another round. is_cut marks the last round's jobs of a queue that may have still more.
CREATE OR REPLACE FUNCTION queuety.share_out_buried(queues text[], before_ids bigint[], share int, budget int)
RETURNS TABLE (id bigint, queue text, handler text, error text, finished_at timestamptz, is_cut boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY
    WITH round AS MATERIALIZED (
        SELECT b.* FROM unnest(queues, before_ids) AS wanted (queue, before_id), LATERAL (
            SELECT newest.*, count(*) OVER () = share AS is_full FROM (
                SELECT h.id, h.queue, h.handler, coalesce(left(h.last_error, 200), '') AS error, h.finished_at
                FROM queuety.history h
                -- With `queue =`, the planner might walk the primary key. A range needs history_buried.
                WHERE h.status = 'buried' AND h.queue >= wanted.queue AND h.queue <= wanted.queue
                    AND (h.queue, h.id) < (wanted.queue, coalesce(wanted.before_id, 9223372036854775807))
                ORDER BY h.queue DESC, h.id DESC LIMIT share) newest) b
    ), next_round AS MATERIALIZED (
        SELECT array_agg(f.queue) AS queues, array_agg(f.oldest_id) AS before_ids, count(*)::int AS takers,
            budget - (SELECT count(*) FROM round)::int AS unused
        FROM (SELECT r.queue, min(r.id) AS oldest_id FROM round r WHERE r.is_full GROUP BY r.queue) f
    )
    SELECT r.id, r.queue, r.handler, r.error, r.finished_at, r.is_full AND (SELECT n.unused < n.takers FROM next_round n)
    FROM round r
    UNION ALL
    SELECT more.* FROM (SELECT * FROM next_round own WHERE own.takers BETWEEN 1 AND own.unused OFFSET 0) n,
        queuety.share_out_buried(n.queues, n.before_ids, n.unused / n.takers, n.unused) more;
END $$;

-- The newest buried jobs of each queue: 10,000 in all, or 100 of each if that is more.
CREATE OR REPLACE FUNCTION queuety.newest_buried(queue_name text, before_id bigint)
RETURNS TABLE (id bigint, queue text, handler text, error_type text, error text,
    finished_at timestamptz, is_cut boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    budget CONSTANT int := 10000;
    queues CONSTANT text[] :=
        CASE WHEN queue_name IS NULL THEN queuety.buried_queues() ELSE ARRAY[queue_name] END;
    share CONSTANT int := greatest(budget / greatest(cardinality(queues), 1), 100);
BEGIN
    RETURN QUERY
    SELECT b.id, b.queue, b.handler, split_part(b.error, ': ', 1), b.error, b.finished_at, b.is_cut
    FROM queuety.share_out_buried(queues, array_fill(before_id, ARRAY[cardinality(queues)]), share, budget) b;
END $$;

-- How many buried jobs of a queue are older than before_id, counted up to `most`.
CREATE OR REPLACE FUNCTION queuety.count_buried_before(queue_name text, before_id bigint, most int)
RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT count(*) FROM (
        SELECT FROM queuety.history h
        WHERE h.status = 'buried' AND h.queue >= queue_name AND (h.queue, h.id) < (queue_name, before_id)
        ORDER BY h.queue DESC, h.id DESC LIMIT most) older
$$;

-- Groups the newest buried jobs by queue, handler and type of error.
--   groups       The 100 largest after the first `skipped`, each with its commonest messages.
--   group_count  How many groups there are.
--   older        For each queue with jobs that were not read: how many, and the before_id that reads them.
--                Those queues share most_counted.
CREATE OR REPLACE FUNCTION queuety.dashboard_buried(
    queue_name text, before_id bigint, skipped bigint, most_counted int = 30000
) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH by_message AS (
        SELECT b.queue, b.handler, b.error_type, b.error, count(*), bool_or(b.is_cut) AS is_cut,
            max(b.finished_at) AS buried_at, min(b.id) AS oldest_id
        FROM queuety.newest_buried(queue_name, before_id) b GROUP BY 1, 2, 3, 4
    ), cut AS (
        SELECT m.queue, min(m.oldest_id) AS before, greatest(most_counted / count(*) OVER (), 1)::int AS most
        FROM by_message m WHERE m.is_cut GROUP BY 1
    ), older AS MATERIALIZED (
        SELECT c.queue, c.before, jobs AS count, jobs = c.most AS is_partial
        FROM cut c, queuety.count_buried_before(c.queue, c.before, c.most) jobs WHERE jobs > 0
    ), ranked AS (
        SELECT m.*, row_number() OVER (
            PARTITION BY m.queue COLLATE "C", m.handler COLLATE "C", m.error_type COLLATE "C"
            ORDER BY m.count DESC, m.buried_at DESC, m.oldest_id) AS rank
        FROM by_message m
    ), by_type AS (
        SELECT r.queue, r.handler, r.error_type, sum(r.count) AS count,
            before_id IS NOT NULL OR r.queue IN (SELECT o.queue FROM older o) AS is_partial,
            max(r.buried_at) AS buried_at, count(*) AS different_messages,
            jsonb_agg(jsonb_build_object('error', r.error, 'count', r.count) ORDER BY r.rank)
                FILTER (WHERE r.rank <= 3) AS messages
        FROM ranked r GROUP BY 1, 2, 3
    )
    SELECT jsonb_build_object(
        'groups', ARRAY(
            SELECT to_jsonb(t) FROM by_type t
            ORDER BY t.count DESC, t.queue, t.handler, t.error_type OFFSET skipped LIMIT 100),
        'group_count', (SELECT count(*) FROM by_type),
        'older', ARRAY(SELECT to_jsonb(o) FROM older o ORDER BY o.count DESC, o.queue))
$$;

-- Version 0.1's dashboard calls this, and dashboard_buried_jobs.
CREATE OR REPLACE FUNCTION queuety.dashboard_buried_groups(queue_name text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT queuety.dashboard_buried(queue_name, NULL, 0, 0) -> 'groups'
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
