-- The state of every queue and worker, at a cost that does not grow with the number of jobs.

-- The queues that have a buried job: one index descent for each.
CREATE OR REPLACE FUNCTION queuety.buried_queues() RETURNS text[]
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE found (queue) AS (
        SELECT ''
        UNION ALL
        SELECT next.queue FROM found, LATERAL (
            SELECT h.queue FROM queuety.history h
            WHERE h.status = 'buried' AND h.queue > found.queue ORDER BY h.queue LIMIT 1) next
    )
    SELECT ARRAY(SELECT queue FROM found WHERE queue <> '')
$$;

-- The first job of each lane, at one index descent for each. All queues and priorities, and both kinds
-- of lane, are walked side by side, so that a caller with a LIMIT sees some of each.
CREATE OR REPLACE FUNCTION queuety.lane_fronts(queues text[])
RETURNS TABLE (queue text, priority int, lane bigint, handler text, available_at timestamptz, has_steps boolean)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lane (queue, priority, lane, handler, available_at, has_steps, highest) AS (
        SELECT queue, priority, kind.start, NULL::text, NULL::timestamptz, false, kind.highest
        FROM unnest(queues) queue, generate_series(0, 3) priority,
            (VALUES (-9223372036854775807, -1), (-1, 9223372036854775807)) kind (start, highest)
        UNION ALL
        SELECT next.*, previous.highest FROM lane previous, LATERAL (
            SELECT j.queue, j.priority, j.lane, j.handler, j.available_at, queuety.has_steps(j.options)
            FROM queuety.job j
            WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = previous.queue
                AND j.priority = previous.priority AND j.lane > previous.lane
                AND j.lane <= previous.highest
            ORDER BY j.lane, j.available_at LIMIT 1) next
    )
    SELECT l.queue, l.priority, l.lane, l.handler, l.available_at, l.has_steps FROM lane l WHERE l.handler IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION queuety.lane_heads(queues text[])
RETURNS TABLE (queue text, handler text, available_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT f.queue, f.handler, f.available_at FROM queuety.lane_fronts(queues) f
$$;

-- Each queue and handler with ready jobs.
CREATE OR REPLACE FUNCTION queuety.waiting_handlers(queues text[] = NULL)
RETURNS TABLE (queue text, handler text)
LANGUAGE sql AS $$
    SELECT DISTINCT head.queue, head.handler FROM (
        (SELECT * FROM queuety.lane_heads(coalesce(queues, queuety.ready_queues())) LIMIT 5000)
        UNION ALL
        SELECT f.queue, f.handler, f.available_at FROM queuety.unreleased_firsts() f
        WHERE queues IS NULL OR f.queue = ANY (queues)) head
$$;

-- A worker is silent once it has missed two heartbeats, of the four that it sends in a stale timeout.
CREATE OR REPLACE FUNCTION queuety.live_workers() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', w.id, 'name', w.name, 'queues', w.queues, 'concurrency', w.concurrency,
        'processing', (SELECT count(*) FROM queuety.job j WHERE j.worker_id = w.id),
        'started_at', w.started_at, 'seen_at', w.seen_at,
        'silent_seconds', extract(epoch FROM clock_timestamp() - w.seen_at),
        'is_silent', w.seen_at + w.stale_timeout / 2 < clock_timestamp()) ORDER BY w.id), '[]')
    FROM queuety.worker w WHERE NOT w.is_lost AND w.seen_at + w.stale_timeout > clock_timestamp()
$$;

-- Workers whose lease has run out, and whose jobs nobody has recovered yet.
CREATE OR REPLACE FUNCTION queuety.silent_workers() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', w.id, 'name', w.name, 'processing', held.jobs, 'seen_at', w.seen_at,
        'silent_seconds', extract(epoch FROM clock_timestamp() - w.seen_at)) ORDER BY w.id), '[]')
    FROM queuety.worker w, LATERAL (SELECT count(*) FROM queuety.job j WHERE j.worker_id = w.id) held (jobs)
    WHERE (w.is_lost OR w.seen_at + w.stale_timeout <= clock_timestamp()) AND held.jobs > 0
$$;

-- {"queues", "workers", "silent_workers", "unserved", "held_lines"}. A queue has the figures of queue_figures.sql,
-- and "estimated" names those that are not exact.
-- "unserved" lists the queues and handlers whose ready jobs no live worker would run. An entry has
-- "needs_step_support" if there are workers for them, but none for those that have steps.
CREATE OR REPLACE FUNCTION queuety.overview() RETURNS jsonb
LANGUAGE sql AS $$
    WITH live (workers) AS MATERIALIZED (
        SELECT queuety.live_workers()
    ), head AS MATERIALIZED (
        (SELECT f.queue, f.handler, f.available_at, f.has_steps
         FROM queuety.lane_fronts(queuety.ready_queues()) f LIMIT 5000)
        UNION ALL
        SELECT f.queue, f.handler, f.available_at, false FROM queuety.unreleased_firsts() f
        UNION ALL
        SELECT f.queue, f.handler, f.available_at, true FROM queuety.unwoken_jobs() f
    ), figure AS (
        SELECT * FROM queuety.live_figures()
        UNION ALL
        SELECT * FROM queuety.finished_figures()
        UNION ALL
        SELECT queue, 'oldest_due_seconds', extract(epoch FROM clock_timestamp() - min(available_at)),
            (SELECT count(*) >= 5000 FROM head)
        FROM head WHERE available_at <= clock_timestamp() GROUP BY queue
        UNION ALL
        SELECT p.queue, NULL, NULL, false FROM queuety.paused_queue p
        UNION ALL
        SELECT jsonb_array_elements_text(queues), NULL, NULL, false
        FROM live, jsonb_path_query(live.workers, 'strict $[*].queues ? (@ != null)') queues
    ), queue AS (
        SELECT f.queue, jsonb_build_object(
            'queue', f.queue, 'paused', queuety.is_paused(f.queue), 'pending', 0, 'due', 0,
            'processing', 0, 'completed', 0, 'buried', 0, 'cancelled', 0, 'oldest_due_seconds', NULL,
            'estimated', coalesce(array_agg(f.figure) FILTER (WHERE f.is_estimate), '{}')
        ) || coalesce(jsonb_object_agg(f.figure, f.value)
            FILTER (WHERE f.value > 0 OR f.figure LIKE '%at_least'), '{}') AS entry
        FROM figure f GROUP BY f.queue
    ), unexpired (figures) AS MATERIALIZED (
        -- Expired jobs are not due. The backlog leaves them out, at a cost that is paid only while there are any.
        SELECT jsonb_object_agg(b.queue, jsonb_build_object(
            'due', b.due, 'oldest_due_seconds', extract(epoch FROM clock_timestamp() - b.oldest_due_at)))
        FROM queuety.read_backlog() b
        WHERE (SELECT min(e.due_at) FROM queuety.expiry e) <= now() AND NOT queuety.is_paused(b.queue)
    )
    SELECT jsonb_build_object(
        'queues', ARRAY(
            SELECT q.entry || coalesce((SELECT u.figures -> q.queue FROM unexpired u), '{}') FROM queue q ORDER BY q.queue),
        'workers', (SELECT workers FROM live),
        'silent_workers', queuety.silent_workers(),
        'held_lines', queuety.held_lines(queuety.buried_queues()),
        'unserved', ARRAY(
            SELECT jsonb_strip_nulls(jsonb_build_object(
                'queue', queue, 'handler', handler, 'needs_step_support', nullif(is_served, false)))
            FROM (SELECT queue, handler, bool_or(has_steps) AS has_steps FROM head GROUP BY queue, handler) waiting,
                queuety.is_served(queue, handler) is_served
            WHERE NOT is_served OR (has_steps AND NOT queuety.is_served_with_steps(queue, handler))
            ORDER BY queue, handler))
$$;
