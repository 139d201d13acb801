-- What happened lately, for the dashboard's charts.
--
-- Buckets of time are numbered from 0, and counted through an index, newest first. Each may read a few
-- rows of its own, and more from a reserve that they share. A bucket that has more than that is "cut",
-- and is estimated as sampling.sql describes.

-- When the first bucket began, if the last is the one that is filling now.
CREATE OR REPLACE FUNCTION queuety.first_bucket_at(bucket_seconds int, buckets int) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    width CONSTANT interval := make_interval(secs => bucket_seconds);
BEGIN
    PERFORM queuety.refuse('expected 1 to 200 buckets of 1 to 86400 seconds')
    WHERE (buckets BETWEEN 1 AND 200 AND bucket_seconds BETWEEN 1 AND 86400) IS NOT true;
    RETURN date_bin(width, now(), 'epoch') - (buckets - 1) * width;
END $$;

CREATE OR REPLACE FUNCTION queuety.bucket_of(at timestamptz, since timestamptz, bucket_seconds int) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT floor(date_part('epoch', at - since) / bucket_seconds)::int
$$;

-- A page that shows the first `most` queues by name needs no series beyond this one. It is NULL if any may be shown.
CREATE OR REPLACE FUNCTION queuety.last_charted_queue(most int) RETURNS text
LANGUAGE sql STABLE STRICT AS $$
    SELECT (queuety.ready_queues())[most]
$$;

-- The other queues count only towards the total, so they are tallied together under the empty name.
CREATE OR REPLACE FUNCTION queuety.charted_as(queue text, last_queue text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN queue > last_queue THEN '' ELSE queue END
$$;

-- Adds up tallies, given as parallel arrays, into {"cut": bucket numbers, "total": series, "queues": a series
-- by name}. A series is {"buckets", "counts", "accuracy"}, and leaves empty buckets out.
CREATE OR REPLACE FUNCTION queuety.chart_series(
    queues text[], buckets int[], seen bigint[], sampled float8[], squares float8[], cut int[]
) RETURNS jsonb
LANGUAGE sql STABLE SET work_mem = '32MB' AS $$
    WITH bar AS (
        SELECT t.queue, t.bucket, sum(t.seen::float8) AS seen, sum(t.sampled) AS sampled, sum(t.squares) AS squares
        FROM unnest(queues, buckets, seen, sampled, squares) t (queue, bucket, seen, sampled, squares)
        GROUP BY GROUPING SETS ((t.queue, t.bucket), (t.bucket))
    ), summed AS (
        SELECT b.queue, array_agg(b.bucket) AS buckets, array_agg(b.seen::bigint) AS seen,
            array_agg(greatest(b.seen, b.sampled)::bigint) AS estimated,
            queuety.is_well_sampled(sum(b.sampled), sum(b.squares)) AS is_estimate
        FROM bar b GROUP BY b.queue
    ), series AS (
        SELECT s.queue, jsonb_build_object(
            'buckets', s.buckets, 'counts', CASE WHEN s.is_estimate THEN s.estimated ELSE s.seen END,
            'accuracy', CASE WHEN cut IS NULL THEN 'exact' WHEN s.is_estimate THEN 'estimate' ELSE 'at least' END
        ) AS entry
        FROM summed s
    )
    SELECT jsonb_build_object(
        'cut', coalesce(cut, '{}'),
        'total', (SELECT s.entry FROM series s WHERE s.queue IS NULL),
        'queues', (SELECT coalesce(jsonb_object_agg(s.queue, s.entry), '{}') FROM series s WHERE s.queue <> ''))
$$;

-- About how many jobs have been completed or cancelled since then.
CREATE OR REPLACE FUNCTION queuety.guess_finished(since timestamptz) RETURNS numeric
LANGUAGE sql AS $$
    SELECT coalesce(sum(page.weight * on_page.count), 0) FROM queuety.spaced_pages('queuety.history', 200) page, LATERAL (
        SELECT count(*) FROM queuety.history h
        WHERE h.ctid >= page.low AND h.ctid < page.high AND h.status || '' <> 'buried' AND h.finished_at >= since) on_page
$$;

CREATE OR REPLACE FUNCTION queuety.tally_completions(since timestamptz, bucket_seconds int, buckets int, last_queue text)
RETURNS TABLE (queue text, bucket int, seen bigint, sampled float8, is_cut boolean)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
DECLARE
    width CONSTANT interval := make_interval(secs => bucket_seconds);
    own CONSTANT int := 24000 / buckets;
    -- Reading more is worth its time only if it makes the counts exact. They are whenever finished_figures' are.
    reserve int := CASE WHEN queuety.fits_in_sample('queuety.history', 4000) OR queuety.guess_finished(since) <= 200000
        THEN 300000 ELSE 40000 END;
    counted record;
    cut int[];
    ends tid[];  -- the oldest and the newest row of each cut bucket
BEGIN
    FOR n IN REVERSE buckets - 1 .. 0 LOOP
        SELECT array_agg(c.queue) AS queues, array_agg(c.completed) AS completed, coalesce(sum(c.read), 0) AS read
        INTO counted FROM (
            SELECT h.queue, count(*) AS read, count(*) FILTER (WHERE h.status = 'completed') AS completed FROM (
                SELECT queuety.charted_as(h.queue, last_queue) AS queue, h.status FROM queuety.history h
                WHERE h.status <> 'buried' AND h.finished_at >= since + n * width AND h.finished_at < since + (n + 1) * width
                ORDER BY h.finished_at DESC LIMIT own + reserve + 1) h
            GROUP BY h.queue) c;
        IF counted.read > own + reserve THEN
            cut := cut || n;
            ends := ends || (
                SELECT h.ctid FROM queuety.history h WHERE h.status <> 'buried' AND h.finished_at >= since + n * width
                ORDER BY h.finished_at LIMIT 1
            ) || (
                SELECT h.ctid FROM queuety.history h WHERE h.status <> 'buried' AND h.finished_at < since + (n + 1) * width
                ORDER BY h.finished_at DESC LIMIT 1);
        END IF;
        RETURN QUERY SELECT c.queue, n, c.completed, 0::float8, counted.read > own + reserve
        FROM unnest(counted.queues, counted.completed) c (queue, completed);
        reserve := greatest(reserve - greatest(counted.read - own, 0), 0);
    END LOOP;

    RETURN QUERY SELECT s.queue, s.bucket, 0::bigint, (s.count * page.weight)::float8, true
    FROM queuety.pages_around('queuety.history', ends, 1000) page, LATERAL (
        SELECT queuety.charted_as(h.queue, last_queue) AS queue,
            queuety.bucket_of(h.finished_at, since, bucket_seconds) AS bucket, count(*)
        FROM queuety.history h
        WHERE h.ctid >= page.low AND h.ctid < page.high AND h.status || '' = 'completed' AND h.finished_at >= since
        GROUP BY 1, 2) s
    WHERE s.bucket = ANY (cut);
END $$;

-- Completed jobs as chart_series gives them, with "since". See last_charted_queue for most_queues.
CREATE OR REPLACE FUNCTION queuety.dashboard_completions(bucket_seconds int, buckets int, most_queues int = NULL)
RETURNS jsonb
LANGUAGE sql SET work_mem = '32MB' AS $$
    SELECT jsonb_build_object('since', since) || (
        SELECT queuety.chart_series(array_agg(t.queue), array_agg(t.bucket), array_agg(t.seen), array_agg(t.sampled),
            array_agg(t.sampled * t.sampled), array_agg(DISTINCT t.bucket) FILTER (WHERE t.is_cut AND t.sampled = 0))
        FROM queuety.tally_completions(since, bucket_seconds, buckets, queuety.last_charted_queue(most_queues)) t)
    FROM queuety.first_bucket_at(bucket_seconds, buckets) since
$$;
