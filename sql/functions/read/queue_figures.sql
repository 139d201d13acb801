-- How many jobs each queue has, as rows of (queue, figure, value, is_estimate). Small tables are counted. Of
-- big ones, what an index can count quickly is counted, and the rest is sampled.
--
-- An estimate that rests on too few pages (see sampling.sql) is good only for adding up. It comes with a
-- second figure, such as pending_at_least, which is what people should be shown.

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

-- How many jobs of each queue are known to wait for a parent or in a line. A sample would miss a few.
CREATE OR REPLACE FUNCTION queuety.some_dependent_jobs() RETURNS TABLE (queue text, jobs bigint)
LANGUAGE sql STABLE AS $$
    SELECT job.queue, count(*) FROM (
        (SELECT d.child_id FROM queuety.dependency d ORDER BY d.child_id DESC LIMIT 1500)
        UNION
        (SELECT e.job_id FROM queuety.line_entry e WHERE e.job_id IS NOT NULL ORDER BY e.job_id DESC LIMIT 1500)
    ) known (id), LATERAL (SELECT j.queue FROM queuety.job j WHERE j.id = known.id AND j.waiting_for > 0 OFFSET 0) job
    GROUP BY job.queue
$$;

CREATE OR REPLACE FUNCTION queuety.live_figures()
RETURNS TABLE (queue text, figure text, value numeric, is_estimate boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    pages CONSTANT int := 1500;
    is_sampled CONSTANT boolean := NOT queuety.fits_in_sample('queuety.job', pages);
    queues CONSTANT text[] := queuety.ready_queues();
    most CONSTANT int := 100 + 30000 / greatest(cardinality(queues), 1);
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH sampled AS (
        SELECT s.queue, sum(s.dependent * page.weight) AS dependent, sum(s.ready * page.weight) AS ready,
            sum(s.due * page.weight) AS due, sum(s.dependent) AS dependent_seen,
            queuety.is_well_sampled(sum(s.dependent), sum(s.dependent * s.dependent)) AS is_dependent_sure,
            queuety.is_well_sampled(sum(s.ready), sum(s.ready * s.ready)) AS is_ready_sure,
            queuety.is_well_sampled(sum(s.due), sum(s.due * s.due)) AS is_due_sure
        FROM queuety.spaced_pages('queuety.job', pages) page, LATERAL (
            SELECT j.queue, count(*) FILTER (WHERE j.waiting_for > 0)::float8 AS dependent,
                count(*) FILTER (WHERE j.waiting_for = 0)::float8 AS ready,
                count(*) FILTER (WHERE j.waiting_for = 0 AND j.available_at <= at)::float8 AS due
            FROM queuety.job j WHERE j.ctid >= page.low AND j.ctid < page.high AND j.claim IS NULL GROUP BY j.queue) s
        GROUP BY s.queue
    ), counted AS (
        SELECT named.queue, first.* FROM unnest(queues) AS named (queue), LATERAL (
            SELECT count(*) AS ready, count(*) FILTER (WHERE j.available_at <= at) AS due FROM (
                SELECT j.available_at FROM queuety.job j
                WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = named.queue
                ORDER BY j.priority, j.lane LIMIT most) j) first
        WHERE is_sampled
    ), by_lane AS (
        SELECT c.queue, d.* FROM (SELECT * FROM counted c WHERE c.ready = most AND c.due < most OFFSET 0) c,
            queuety.count_due(c.queue, at, least(most, 5000)) d
    ), dependent AS (
        SELECT * FROM queuety.some_dependent_jobs() WHERE is_sampled
    ), unreleased AS (
        SELECT f.queue, count(*) FILTER (WHERE f.available_at <= at) AS due, bool_or(f.has_more) AS has_more
        FROM queuety.unreleased_firsts() f GROUP BY f.queue
    ), unwoken AS (
        SELECT f.queue, count(*) AS due, bool_or(f.has_more) AS has_more FROM queuety.unwoken_jobs() f GROUP BY f.queue
    )
    SELECT queue, f.figure, round(f.value::numeric), f.is_estimate
    FROM sampled s FULL JOIN counted c USING (queue) FULL JOIN unreleased u USING (queue)
        FULL JOIN unwoken w USING (queue) FULL JOIN dependent d USING (queue) FULL JOIN by_lane l USING (queue),
        LATERAL (SELECT NOT is_sampled OR coalesce(c.ready = most, false)) chosen (uses_sample),
        LATERAL (SELECT
            greatest(s.dependent, d.jobs, u.due, 0), greatest(s.dependent_seen, d.jobs, u.due, 0),
            greatest(c.ready, s.ready * uses_sample::int, 0), coalesce(u.due, 0) + coalesce(w.due, 0),
            is_sampled AND uses_sample AND l.is_whole IS NOT true
        ) part (dependent, dependent_seen, ready, nearly_due, is_due_sampled),
        LATERAL (SELECT
            CASE WHEN s.is_dependent_sure THEN part.dependent ELSE part.dependent_seen END
                + CASE WHEN s.is_ready_sure THEN part.ready ELSE coalesce(c.ready, 0) END
        ) sure (pending),
        LATERAL (VALUES
            ('pending', greatest(part.dependent + part.ready, w.due),
                is_sampled AND (uses_sample OR part.dependent > 0 OR w.due > 0)),
            ('pending_at_least', CASE WHEN is_sampled AND (uses_sample OR part.dependent > 0)
                AND NOT coalesce(s.is_dependent_sure OR (uses_sample AND s.is_ready_sure), false)
                THEN greatest(sure.pending, w.due) END, false),
            ('due', part.nearly_due
                    + CASE WHEN l.is_whole THEN l.due ELSE greatest(c.due, l.due, s.due * uses_sample::int, 0) END,
                part.is_due_sampled OR u.has_more OR w.has_more),
            ('due_at_least', CASE WHEN part.is_due_sampled AND s.is_due_sure IS NOT true
                THEN part.nearly_due + greatest(c.due, l.due) END, false)
        ) f (figure, value, is_estimate)
    WHERE f.value IS NOT NULL
    UNION ALL
    SELECT j.queue, 'processing', count(*), false FROM queuety.job j
    WHERE j.worker_id IS NOT NULL GROUP BY j.queue;
END $$;

-- No index finds a queue's completed jobs. So besides the sample, the newest of all queues are counted.
CREATE OR REPLACE FUNCTION queuety.finished_figures()
RETURNS TABLE (queue text, figure text, value numeric, is_estimate boolean)
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    is_sampled CONSTANT boolean := NOT queuety.fits_in_sample('queuety.history', 4000);
    pages CONSTANT int := CASE WHEN is_sampled THEN 1200 ELSE 4000 END;
    newest CONSTANT int := 20000;
    queues CONSTANT text[] := queuety.buried_queues();
    most CONSTANT int := 100 + 30000 / greatest(cardinality(queues), 1);
BEGIN
    RETURN QUERY
    WITH sampled AS (
        SELECT s.queue, s.status, sum(s.jobs) AS seen, sum(s.jobs * page.weight) AS jobs,
            queuety.is_well_sampled(sum(s.jobs), sum(s.jobs * s.jobs)) AS is_sure
        FROM queuety.spaced_pages('queuety.history', pages) page, LATERAL (
            SELECT h.queue, h.status, count(*)::float8 AS jobs FROM queuety.history h
            WHERE h.ctid >= page.low AND h.ctid < page.high GROUP BY h.queue, h.status) s
        GROUP BY s.queue, s.status
    ), counted AS (
        SELECT named.queue, 'buried' AS status, first.jobs, first.jobs < most AS is_whole
        FROM unnest(queues) AS named (queue), LATERAL (
            SELECT count(*) AS jobs FROM (
                SELECT FROM queuety.history h
                WHERE h.status = 'buried' AND h.queue BETWEEN named.queue AND named.queue
                ORDER BY h.queue LIMIT most) h) first  -- this order forces the history_buried index
        WHERE is_sampled
        UNION ALL
        SELECT h.queue, h.status, count(*), sum(count(*)) OVER () < newest FROM (
            SELECT h.queue, h.status FROM queuety.history h
            WHERE is_sampled AND h.status <> 'buried' ORDER BY h.finished_at DESC LIMIT newest) h
        GROUP BY h.queue, h.status
    )
    SELECT queue, f.figure, f.value::numeric, f.is_estimate
    FROM sampled s FULL JOIN counted c USING (queue, status),
        LATERAL (SELECT is_sampled AND c.is_whole IS NOT true) judged (is_estimate),
        LATERAL (VALUES
            (status, CASE WHEN c.is_whole THEN c.jobs ELSE greatest(c.jobs, s.jobs) END, judged.is_estimate),
            (status || '_at_least',
                CASE WHEN judged.is_estimate AND s.is_sure IS NOT true THEN greatest(c.jobs, s.seen) END, false)
        ) f (figure, value, is_estimate)
    WHERE f.value IS NOT NULL;
END $$;
