-- Failed attempts, by queue and by kind. A kind is a handler and a type of error. See dashboard_activity.sql
-- for buckets. A failure's row names no queue or handler, and looking up its job is the costly part.

-- The queue and handler of a job, finished or not.
CREATE OR REPLACE FUNCTION queuety.name_job(job_id bigint)
RETURNS TABLE (queue text, handler text)
LANGUAGE sql STABLE AS $$
    (SELECT h.queue, h.handler FROM queuety.history h WHERE h.id = job_id
     UNION ALL
     SELECT j.queue, j.handler FROM queuety.job j WHERE j.id = job_id) LIMIT 1
$$;

-- Some of each queue's latest buried jobs. The queues that have fewest give them all, so that their failures
-- agree with their exact count of buried jobs.
CREATE OR REPLACE FUNCTION queuety.telling_buried_jobs() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    WITH newest AS MATERIALIZED (
        SELECT 1 + 1000 / cardinality(queues) AS share, cap, ARRAY(
            SELECT h.id FROM queuety.history h
            WHERE h.status = 'buried' AND h.queue BETWEEN named.queue AND named.queue
            ORDER BY h.queue DESC, h.id DESC LIMIT cap) AS ids
        FROM queuety.buried_queues() queues, unnest(queues) AS named (queue),
            LATERAL (SELECT least(3000, 1 + 20000 / greatest(cardinality(queues), 1))) bound (cap)
    )
    SELECT unnest(CASE WHEN cardinality(n.ids) < n.cap AND n.so_far <= 3000 THEN n.ids ELSE n.ids[:n.share] END) FROM (
        SELECT *, sum(cardinality(ids)) OVER (ORDER BY cardinality(ids) ROWS UNBOUNDED PRECEDING) AS so_far FROM newest) n
$$;

-- Failures that a flood of others would hide: those of other types than the flood's, and those of
-- telling_buried_jobs and of the last jobs of each lane, where retries wait.
CREATE OR REPLACE FUNCTION queuety.rare_failures(since timestamptz, common_types text[]) RETURNS tid[]
LANGUAGE sql STABLE AS $$
    WITH lane AS MATERIALIZED (
        SELECT f.queue, f.priority, f.lane FROM queuety.lane_fronts((queuety.ready_queues())[:300]) f LIMIT 300
    ), suspect (id) AS (
        SELECT * FROM queuety.telling_buried_jobs()
        UNION ALL
        SELECT last.id FROM lane l, LATERAL (
            SELECT j.id, j.attempts FROM queuety.job j
            WHERE j.claim IS NULL AND j.waiting_for = 0 AND (j.queue, j.priority, j.lane) = (l.queue, l.priority, l.lane)
            ORDER BY j.available_at DESC LIMIT (SELECT 1000 / count(*) FROM lane)) last
        WHERE last.attempts > 0
    )
    SELECT ARRAY(
        SELECT own.ctid FROM suspect s, LATERAL (
            SELECT f.ctid, row_number() OVER (ORDER BY f.job_id DESC, f.failed_at DESC) AS recency
            FROM queuety.failure f WHERE f.job_id = s.id AND f.failed_at + '0 s' >= since
            ORDER BY f.job_id DESC, f.failed_at DESC LIMIT 10) own
        ORDER BY own.recency LIMIT 8000
    ) || ARRAY(
        SELECT latest.ctid FROM (
            SELECT f.ctid, f.error_type FROM queuety.failure f WHERE f.failed_at >= since
            ORDER BY f.failed_at DESC LIMIT 120000) latest
        WHERE latest.error_type <> ALL (common_types) LIMIT 2000)
$$;

CREATE OR REPLACE FUNCTION queuety.guess_failures(since timestamptz) RETURNS numeric
LANGUAGE sql AS $$
    SELECT coalesce(sum(page.weight * on_page.count), 0) FROM queuety.spaced_pages('queuety.failure', 200) page, LATERAL (
        SELECT count(*) FROM queuety.failure f
        WHERE f.ctid >= page.low AND f.ctid < page.high AND f.failed_at + '0 s' >= since) on_page
$$;

-- The failures that were read, each once with a weight of 0. Those that are in the sample of the cut buckets
-- come once more, with their page and the number of failures that they stand for.
CREATE OR REPLACE FUNCTION queuety.read_failures(since timestamptz, bucket_seconds int, buckets int)
RETURNS TABLE (
    row_id tid, queue text, handler text, error_type text, failed_at timestamptz, bucket int, is_cut boolean,
    page tid, weight float8
)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
DECLARE
    width CONSTANT interval := make_interval(secs => bucket_seconds);
    own CONSTANT int := 3000 / buckets;
    per_page CONSTANT int := 5;
    -- Reading more is worth its time only if it makes the counts exact.
    reserve int := CASE WHEN queuety.guess_failures(since) <= 25000 THEN 30000 ELSE 6000 END;
    of_bucket tid[];
    row_ids tid[];
    cut int[] := '{}';
    ends tid[];  -- the oldest and the newest row of each cut bucket
    sample record;
BEGIN
    FOR n IN REVERSE buckets - 1 .. 0 LOOP
        of_bucket := ARRAY(
            SELECT f.ctid FROM queuety.failure f
            WHERE f.failed_at >= since + n * width AND f.failed_at < since + (n + 1) * width
            ORDER BY f.failed_at DESC LIMIT own + reserve + 1);
        IF cardinality(of_bucket) > own + reserve THEN
            cut := cut || n;
            ends := ends || of_bucket[1] || (
                SELECT f.ctid FROM queuety.failure f WHERE f.failed_at >= since + n * width ORDER BY f.failed_at LIMIT 1);
        END IF;
        reserve := greatest(reserve - greatest(cardinality(of_bucket) - own, 0), 0);
        row_ids := row_ids || of_bucket;
    END LOOP;

    IF cut <> '{}' THEN
        WITH drawn AS MATERIALIZED (
            SELECT s.ctid, s.error_type, page.low, page.weight * greatest(s.on_page::float8 / per_page, 1) AS weight
            FROM queuety.pages_around('queuety.failure', ends, 400) page, LATERAL (
                SELECT f.ctid, f.error_type, count(*) OVER () AS on_page FROM queuety.failure f
                WHERE f.ctid >= page.low AND f.ctid < page.high
                    AND queuety.bucket_of(f.failed_at, since, bucket_seconds) = ANY (cut)
                ORDER BY hashtid(f.ctid) LIMIT per_page) s
        )
        SELECT array_agg(d.ctid) AS row_ids, array_agg(d.low) AS pages, array_agg(d.weight) AS weights,
            ARRAY(SELECT d.error_type FROM drawn d GROUP BY 1 HAVING sum(d.weight) > 500) AS common_types
        INTO sample FROM drawn d;

        RETURN QUERY SELECT f.ctid, job.queue, job.handler, f.error_type, f.failed_at,
            queuety.bucket_of(f.failed_at, since, bucket_seconds), true, s.page, s.weight
        FROM unnest(sample.row_ids, sample.pages, sample.weights) s (row_id, page, weight),
            LATERAL (SELECT f.ctid, f.* FROM queuety.failure f WHERE f.ctid = s.row_id OFFSET 0) f,
            queuety.name_job(f.job_id) job;
        row_ids := row_ids || sample.row_ids || queuety.rare_failures(since, sample.common_types);
    END IF;

    RETURN QUERY SELECT f.ctid, job.queue, job.handler, f.error_type, f.failed_at, n, n = ANY (cut), NULL::tid, 0::float8
    FROM queuety.failure f, queuety.name_job(f.job_id) job,
        LATERAL (SELECT least(queuety.bucket_of(f.failed_at, since, bucket_seconds), buckets - 1)) AS own (n)
    WHERE f.ctid = ANY (row_ids);
END $$;

-- When each handler completed the latest jobs, in order. A job that was skipped has no claim, and proves nothing.
CREATE OR REPLACE FUNCTION queuety.latest_completions(since timestamptz)
RETURNS TABLE (handler text, times timestamptz[])
LANGUAGE sql STABLE AS $$
    SELECT h.handler, array_agg(h.finished_at ORDER BY h.finished_at) FROM (
        SELECT h.handler, h.status, h.claim, h.finished_at FROM queuety.history h
        WHERE h.status <> 'buried' AND h.finished_at >= since ORDER BY h.finished_at DESC LIMIT 5000) h
    WHERE h.status = 'completed' AND h.claim IS NOT NULL GROUP BY h.handler
$$;

-- A handler that fails now and then also completes jobs. So it has recovered only once it has gone without
-- failing for over three times as many jobs, and three times as long, as it used to.
CREATE OR REPLACE FUNCTION queuety.has_recovered(
    completions timestamptz[], failures float8, first_at timestamptz, last_at timestamptz
) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT now() - last_at > 3 * (last_at - first_at) / failures AND coalesce(cardinality(completions) - width_bucket(last_at, completions)
        > 3 * (width_bucket(last_at, completions) - width_bucket(first_at, completions)) / failures, false)
$$;

-- Failed attempts as chart_series gives them, with "since", "kind_count", and the first `most` "kinds". Those
-- that failed in the last minute come first, commonest first, and those that have recovered come last.
CREATE OR REPLACE FUNCTION queuety.dashboard_failures(bucket_seconds int, buckets int, most int, most_queues int = NULL)
RETURNS jsonb
LANGUAGE sql STABLE SET work_mem = '32MB' AS $$
    WITH period (since) AS MATERIALIZED (
        SELECT queuety.first_bucket_at(bucket_seconds, buckets)
    ), failure AS MATERIALIZED (
        SELECT f.* FROM period p, queuety.read_failures(p.since, bucket_seconds, buckets) f
    ), by_queue AS (
        SELECT queuety.charted_as(f.queue, (SELECT queuety.last_charted_queue(most_queues))) AS queue, f.bucket, f.is_cut,
            count(*) FILTER (WHERE f.page IS NULL) AS seen, sum(f.weight) AS sampled
        FROM failure f GROUP BY 1, f.bucket, f.is_cut, f.page
    ), by_kind AS (
        SELECT k.handler, k.error_type, sum(k.seen) AS seen, sum(k.sampled) + sum(k.counted) AS estimated,
            queuety.is_well_sampled(sum(k.sampled), sum(k.sampled * k.sampled)) AS is_estimate,
            min(k.first_at) AS first_at, max(k.last_at) AS last_at,
            (array_agg(k.row_ids[array_position(k.times, k.last_at)] ORDER BY k.last_at DESC))[1] AS row_id
        FROM (
            SELECT f.handler, f.error_type, count(*) FILTER (WHERE f.page IS NULL) AS seen,
                count(*) FILTER (WHERE NOT f.is_cut) AS counted, sum(f.weight) AS sampled,
                min(f.failed_at) AS first_at, max(f.failed_at) AS last_at,
                array_agg(f.failed_at) AS times, array_agg(f.row_id) AS row_ids
            FROM failure f GROUP BY f.handler, f.error_type, f.page) k
        GROUP BY k.handler, k.error_type
    ), judged AS (
        SELECT k.*, n.count, queuety.has_recovered(c.times, n.count, k.first_at, k.last_at) AS has_recovered
        FROM by_kind k FULL JOIN queuety.latest_completions((SELECT p.since FROM period p)) c USING (handler),
            LATERAL (SELECT greatest(k.seen, CASE WHEN k.is_estimate THEN k.estimated END)::bigint) AS n (count)
    ), first AS (
        SELECT k.*, row_number() OVER (ORDER BY k.has_recovered, least(k.last_at, now() - interval '1 min') DESC,
            k.count DESC, k.handler, k.error_type) AS place
        FROM judged k WHERE k.row_id IS NOT NULL ORDER BY place LIMIT most
    )
    SELECT jsonb_build_object(
        'since', (SELECT p.since FROM period p),
        'kind_count', (SELECT count(*) FROM by_kind),
        'kinds', ARRAY(
            SELECT jsonb_build_object(
                'handler', k.handler, 'error_type', k.error_type, 'count', k.count, 'failed_at', k.last_at,
                'has_recovered', k.has_recovered, 'accuracy', CASE WHEN k.is_estimate THEN 'estimate'
                    WHEN EXISTS (SELECT FROM failure f WHERE f.is_cut) THEN 'at least' ELSE 'exact' END
            ) || (
                SELECT jsonb_build_object('job_id', f.job_id, 'message', left(f.message, 200))
                FROM queuety.failure f WHERE f.ctid = k.row_id)
            FROM first k ORDER BY k.place)
    ) || (
        SELECT queuety.chart_series(array_agg(t.queue), array_agg(t.bucket), array_agg(t.seen), array_agg(t.sampled),
            array_agg(t.sampled * t.sampled), array_agg(DISTINCT t.bucket) FILTER (WHERE t.is_cut))
        FROM by_queue t)
$$;
