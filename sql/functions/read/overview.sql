-- The state of every queue, at a cost that does not grow with the number of jobs. Small tables are
-- counted. Of big ones, what an index can count quickly is counted, and the rest is sampled.

-- The percentage of the table's pages that can be read in a few milliseconds.
CREATE OR REPLACE FUNCTION queuety.sample_percent(relation regclass) RETURNS float8
LANGUAGE sql AS $$
    SELECT least(100, 100 * 12e6 / greatest(pg_relation_size(relation), 1))::float8
$$;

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

-- Counts a queue's due jobs a lane at a time, and so reads none of the jobs that sleep behind them. A sample
-- would miss a few among a million. It gives up after `most` jobs or lanes.
CREATE OR REPLACE FUNCTION queuety.count_due(queue_name text, at timestamptz, most int)
RETURNS TABLE (due bigint, is_whole boolean)
LANGUAGE sql STABLE AS $$
    SELECT count(found.is_due), count(*) < most FROM (
        SELECT job.is_due FROM queuety.lane_fronts(ARRAY[queue_name]) f LEFT JOIN LATERAL (
            SELECT true FROM queuety.job j
            WHERE f.available_at <= at AND j.claim IS NULL AND j.waiting_for = 0
                AND (j.queue, j.priority, j.lane) = (f.queue, f.priority, f.lane) AND j.available_at <= at
            ORDER BY j.available_at LIMIT most) job (is_due) ON true
        LIMIT most) found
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

-- Rows of (queue, figure, value, is_estimate) on the unfinished jobs.
CREATE OR REPLACE FUNCTION queuety.live_figures()
RETURNS TABLE (queue text, figure text, value numeric, is_estimate boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    percent CONSTANT float8 := queuety.sample_percent('queuety.job');
    queues CONSTANT text[] := queuety.ready_queues();
    most CONSTANT int := 100 + 30000 / greatest(cardinality(queues), 1);
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH sampled AS (
        SELECT j.queue,
            count(*) FILTER (WHERE j.waiting_for > 0) * 100 / percent AS dependent,
            count(*) FILTER (WHERE j.waiting_for = 0) * 100 / percent AS ready,
            count(*) FILTER (WHERE j.waiting_for = 0 AND j.available_at <= at) * 100 / percent AS due
        FROM queuety.job j TABLESAMPLE SYSTEM (percent) REPEATABLE (0)
        WHERE j.claim IS NULL GROUP BY j.queue
    ), counted AS (
        SELECT named.queue, count(*) AS ready, count(*) FILTER (WHERE first.available_at <= at) AS due
        FROM unnest(queues) AS named (queue), LATERAL (
            SELECT j.available_at FROM queuety.job j
            WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = named.queue
            ORDER BY j.priority, j.lane LIMIT most) first
        WHERE percent < 100 GROUP BY named.queue
    ), by_lane AS (
        SELECT c.queue, d.* FROM (SELECT * FROM counted c WHERE c.ready = most AND c.due < most OFFSET 0) c,
            queuety.count_due(c.queue, at, least(most, 5000)) d
    ), unreleased AS (
        SELECT f.queue, count(*) FILTER (WHERE f.available_at <= at) AS due, bool_or(f.has_more) AS has_more
        FROM queuety.unreleased_firsts() f GROUP BY f.queue
    ), unwoken AS (
        SELECT f.queue, count(*) AS due, bool_or(f.has_more) AS has_more FROM queuety.unwoken_jobs() f GROUP BY f.queue
    )
    SELECT queue, f.figure, round(f.value::numeric), f.is_estimate
    FROM sampled s FULL JOIN counted c USING (queue) FULL JOIN unreleased u USING (queue)
        FULL JOIN unwoken w USING (queue) LEFT JOIN by_lane l USING (queue),
        LATERAL (SELECT percent = 100 OR coalesce(c.ready = most, false)) chosen (uses_sample),
        LATERAL (VALUES
            ('pending',
                greatest(greatest(s.dependent, u.due, 0) + greatest(c.ready, s.ready * uses_sample::int, 0), w.due),
                percent < 100 AND (uses_sample OR s.dependent > 0 OR u.due > 0 OR w.due > 0)),
            ('due', coalesce(u.due, 0) + coalesce(w.due, 0)
                    + CASE WHEN l.is_whole THEN l.due ELSE greatest(c.due, l.due, s.due * uses_sample::int, 0) END,
                (percent < 100 AND uses_sample AND l.is_whole IS NOT true) OR u.has_more OR w.has_more)
        ) f (figure, value, is_estimate)
    UNION ALL
    SELECT j.queue, 'processing', count(*), false FROM queuety.job j
    WHERE j.worker_id IS NOT NULL GROUP BY j.queue;
END $$;

CREATE OR REPLACE FUNCTION queuety.finished_figures()
RETURNS TABLE (queue text, figure text, value numeric, is_estimate boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    percent CONSTANT float8 := queuety.sample_percent('queuety.history');
    queues CONSTANT text[] := queuety.buried_queues();
    most CONSTANT int := 100 + 30000 / greatest(cardinality(queues), 1);
BEGIN
    RETURN QUERY
    WITH sampled AS (
        SELECT h.queue, h.status, round((count(*) * 100 / percent)::numeric) AS jobs
        FROM queuety.history h TABLESAMPLE SYSTEM (percent) REPEATABLE (0) GROUP BY h.queue, h.status
    ), counted AS (
        SELECT named.queue, 'buried' AS status, count(*) AS jobs
        FROM unnest(queues) AS named (queue), LATERAL (
            SELECT FROM queuety.history h
            WHERE h.status = 'buried' AND h.queue BETWEEN named.queue AND named.queue
            ORDER BY h.queue LIMIT most) first  -- this order forces the history_buried index
        GROUP BY named.queue
    )
    SELECT queue, status, CASE WHEN c.jobs < most THEN c.jobs ELSE greatest(c.jobs, s.jobs) END,
        percent < 100 AND coalesce(c.jobs = most, true)
    FROM sampled s FULL JOIN counted c USING (queue, status);
END $$;

CREATE OR REPLACE FUNCTION queuety.live_workers() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'id', w.id, 'name', w.name, 'queues', w.queues, 'concurrency', w.concurrency,
        'processing', (SELECT count(*) FROM queuety.job j WHERE j.worker_id = w.id),
        'started_at', w.started_at, 'seen_at', w.seen_at) ORDER BY w.id), '[]')
    FROM queuety.worker w WHERE NOT w.is_lost AND w.seen_at + w.stale_timeout > clock_timestamp()
$$;

-- {"queues", "workers", "unserved", "held_lines"}. A queue's "estimated" names its figures that are not exact.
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
        ) || coalesce(jsonb_object_agg(f.figure, f.value) FILTER (WHERE f.value > 0), '{}') AS entry
        FROM figure f GROUP BY f.queue
    )
    SELECT jsonb_build_object(
        'queues', ARRAY(SELECT q.entry FROM queue q ORDER BY q.queue),
        'workers', (SELECT workers FROM live),
        'held_lines', queuety.held_lines(queuety.buried_queues()),
        'unserved', ARRAY(
            SELECT jsonb_strip_nulls(jsonb_build_object(
                'queue', queue, 'handler', handler, 'needs_step_support', nullif(is_served, false)))
            FROM (SELECT queue, handler, bool_or(has_steps) AS has_steps FROM head GROUP BY queue, handler) waiting,
                queuety.is_served(queue, handler) is_served
            WHERE NOT is_served OR (has_steps AND NOT queuety.is_served_with_steps(queue, handler))
            ORDER BY queue, handler))
$$;
