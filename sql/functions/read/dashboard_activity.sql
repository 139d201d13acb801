-- What happened lately, for the dashboard's charts.
--
-- Each bucket of time is counted through an index, up to a cap. Fuller ones are estimated from
-- evenly spaced pages of the table. TABLESAMPLE picks pages at random, which is far noisier here,
-- because a page's rows were all written at about the same time.

-- At most `most` evenly spaced pages of the table, as ranges of row ids. Each stands for `weight` pages.
CREATE OR REPLACE FUNCTION queuety.spaced_pages(relation regclass, most int)
RETURNS TABLE (low tid, high tid, weight bigint)
LANGUAGE sql AS $$
    SELECT format('(%s,0)', page)::tid, format('(%s,0)', page + 1)::tid, stride
    FROM (SELECT pg_relation_size(relation) / current_setting('block_size')::int) AS size (pages),
        LATERAL (SELECT pages / most + 1) AS spacing (stride),
        generate_series(stride / 2, pages - 1, stride) page
$$;

-- The queue and handler of a job, finished or not.
CREATE OR REPLACE FUNCTION queuety.name_job(job_id bigint)
RETURNS TABLE (queue text, handler text)
LANGUAGE sql STABLE AS $$
    (SELECT h.queue, h.handler FROM queuety.history h WHERE h.id = job_id
     UNION ALL
     SELECT j.queue, j.handler FROM queuety.job j WHERE j.id = job_id) LIMIT 1
$$;

CREATE OR REPLACE FUNCTION queuety.completions_by_bucket(
    since timestamptz, width interval, buckets int, cap int
) RETURNS TABLE (queue text, start timestamptz, count bigint, is_estimate boolean)
LANGUAGE sql AS $$
    WITH counted AS (
        SELECT bucket.start, c.queue, c.completed,
            sum(c.read) OVER (PARTITION BY bucket.start) > cap AS is_full
        FROM (SELECT since + n * width FROM generate_series(0, buckets - 1) n) AS bucket (start),
        LATERAL (
            SELECT h.queue, count(*) AS read,
                count(*) FILTER (WHERE h.status = 'completed') AS completed
            FROM (
                SELECT h.queue, h.status FROM queuety.history h
                WHERE h.status <> 'buried'
                    AND h.finished_at >= bucket.start AND h.finished_at < bucket.start + width
                ORDER BY h.finished_at LIMIT cap + 1) h
            GROUP BY h.queue) c
    ), sampled AS (
        SELECT s.start, s.queue, s.count * page.weight AS completed
        FROM queuety.spaced_pages('queuety.history', 1200) page, LATERAL (
            SELECT date_bin(width, h.finished_at, since) AS start, h.queue, count(*)
            FROM queuety.history h
            WHERE h.ctid >= page.low AND h.ctid < page.high
                AND h.status || '' = 'completed' AND h.finished_at >= since
            GROUP BY 1, 2) s
        WHERE EXISTS (SELECT FROM counted c WHERE c.is_full)
    )
    SELECT b.queue, b.start, max(b.completed)::bigint, bool_or(b.is_full) FROM (
        SELECT * FROM counted
        UNION ALL
        SELECT s.start, s.queue, sum(s.completed), true FROM sampled s
        WHERE s.start IN (SELECT c.start FROM counted c WHERE c.is_full) GROUP BY 1, 2) b
    GROUP BY b.queue, b.start
$$;

-- A failure's row names no queue, and looking up its job is the costly part. So callers pass a lower
-- cap, and all the failures on a sampled page are counted for the queue of one of them.
CREATE OR REPLACE FUNCTION queuety.failures_by_bucket(
    since timestamptz, width interval, buckets int, cap int
) RETURNS TABLE (queue text, start timestamptz, count bigint, is_estimate boolean)
LANGUAGE sql AS $$
    WITH counted AS (
        SELECT bucket.start, job.queue, count(*) AS failed,
            sum(count(*)) OVER (PARTITION BY bucket.start) > cap AS is_full
        FROM (SELECT since + n * width FROM generate_series(0, buckets - 1) n) AS bucket (start),
        LATERAL (
            SELECT f.job_id FROM queuety.failure f
            WHERE f.failed_at >= bucket.start AND f.failed_at < bucket.start + width
            ORDER BY f.failed_at LIMIT cap + 1) f,
        queuety.name_job(f.job_id) job
        GROUP BY bucket.start, job.queue
    ), sampled AS (
        SELECT s.start, job.queue, s.count * page.weight AS failed
        FROM queuety.spaced_pages('queuety.failure', 600) page, LATERAL (
            SELECT date_bin(width, f.failed_at, since) AS start, min(f.job_id) AS job_id, count(*)
            FROM queuety.failure f
            WHERE f.ctid >= page.low AND f.ctid < page.high AND f.failed_at + '0 s' >= since
            GROUP BY 1) s,
        queuety.name_job(s.job_id) job
        WHERE EXISTS (SELECT FROM counted c WHERE c.is_full)
    )
    SELECT b.queue, b.start, max(b.failed)::bigint, bool_or(b.is_full) FROM (
        SELECT * FROM counted
        UNION ALL
        SELECT s.start, s.queue, sum(s.failed), true FROM sampled s
        WHERE s.start IN (SELECT c.start FROM counted c WHERE c.is_full) GROUP BY 1, 2) b
    GROUP BY b.queue, b.start
$$;

-- The latest failed attempts, grouped by handler and type of error, commonest first.
CREATE OR REPLACE FUNCTION queuety.failing_handlers(since timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH latest AS (
        SELECT f.ctid, f.job_id, f.failed_at, f.error_type FROM queuety.failure f
        WHERE f.failed_at >= since ORDER BY f.failed_at DESC LIMIT 1000
    ), grouped AS (
        SELECT job.handler, l.error_type, count(*), max(l.failed_at) AS failed_at,
            (array_agg(l.ctid ORDER BY l.failed_at DESC))[1] AS row_id
        FROM latest l, queuety.name_job(l.job_id) job
        GROUP BY job.handler, l.error_type ORDER BY count(*) DESC, 1, 2 LIMIT 6
    )
    SELECT coalesce(jsonb_agg(to_jsonb(g) - 'row_id' || (
        SELECT jsonb_build_object('job_id', f.job_id, 'message', left(f.message, 200),
            'is_partial', (SELECT count(*) = 1000 FROM latest))
        FROM queuety.failure f WHERE f.ctid = g.row_id) ORDER BY g.count DESC, g.handler), '[]')
    FROM grouped g
$$;

-- The last bucket is the one that is filling now.
CREATE OR REPLACE FUNCTION queuety.dashboard_activity(bucket_seconds int, buckets int) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    width CONSTANT interval := make_interval(secs => bucket_seconds);
    since timestamptz;
BEGIN
    PERFORM queuety.refuse('expected 1 to 200 buckets of 1 to 86400 seconds')
    WHERE (buckets BETWEEN 1 AND 200 AND bucket_seconds BETWEEN 1 AND 86400) IS NOT true;
    since := date_bin(width, now(), 'epoch') - (buckets - 1) * width;
    RETURN jsonb_build_object(
        'since', since,
        'completed', ARRAY(
            SELECT to_jsonb(c)
            FROM queuety.completions_by_bucket(since, width, buckets, 60000 / buckets) c),
        'failed', ARRAY(
            SELECT to_jsonb(f)
            FROM queuety.failures_by_bucket(since, width, buckets, 6000 / buckets) f),
        'failing', queuety.failing_handlers(since));
END $$;
