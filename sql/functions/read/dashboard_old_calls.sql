-- Only version 0.1 calls these: its dashboard, which expects these shapes, and those of its functions that are
-- under way when an upgrade commits.

CREATE OR REPLACE FUNCTION queuety.dashboard_batches(before_id bigint, most int) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT b FROM queuety.batches b WHERE b.id < coalesce(before_id, 9223372036854775807)
        ORDER BY b.id DESC LIMIT most))
$$;

CREATE OR REPLACE FUNCTION queuety.dashboard_limits(most int) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(l || jsonb_build_object('kind', CASE l ->> 'kind'
        WHEN 'group' THEN 'concurrency' WHEN 'key' THEN 'rate' WHEN 'handler' THEN 'rate' ELSE l ->> 'kind' END)), '[]')
    FROM jsonb_array_elements(queuety.find_limits(most => most) -> 'limits') l WHERE l ->> 'allowed' IS NOT NULL
$$;

CREATE OR REPLACE FUNCTION queuety.dashboard_activity(bucket_seconds int, buckets int) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'since', since,
        'completed', ARRAY(SELECT to_jsonb(c) FROM queuety.completions_by_bucket(since, width, buckets, NULL) c),
        'failed', ARRAY(SELECT to_jsonb(f) FROM queuety.failures_by_bucket(since, width, buckets, NULL) f),
        'failing', queuety.failing_handlers(since))
    FROM queuety.first_bucket_at(bucket_seconds, buckets) since, make_interval(secs => bucket_seconds) width
$$;

CREATE OR REPLACE FUNCTION queuety.chart_rows(chart jsonb, width interval)
RETURNS TABLE (queue text, start timestamptz, count bigint, is_estimate boolean)
LANGUAGE sql STABLE AS $$
    SELECT q.queue, (chart ->> 'since')::timestamptz + bar.bucket::int * width, bar.count::bigint, chart -> 'cut' @> bar.bucket
    FROM jsonb_each(chart -> 'queues') AS q (queue, series),
        ROWS FROM (jsonb_array_elements(series -> 'buckets'), jsonb_array_elements(series -> 'counts')) bar (bucket, count)
$$;

CREATE OR REPLACE FUNCTION queuety.completions_by_bucket(since timestamptz, width interval, buckets int, cap int)
RETURNS TABLE (queue text, start timestamptz, count bigint, is_estimate boolean)
LANGUAGE sql AS $$
    SELECT r.* FROM queuety.dashboard_completions(extract(epoch FROM width)::int, buckets) chart,
        queuety.chart_rows(chart, width) r
$$;

CREATE OR REPLACE FUNCTION queuety.failures_by_bucket(since timestamptz, width interval, buckets int, cap int)
RETURNS TABLE (queue text, start timestamptz, count bigint, is_estimate boolean)
LANGUAGE sql AS $$
    SELECT r.* FROM queuety.dashboard_failures(extract(epoch FROM width)::int, buckets, 0) chart,
        queuety.chart_rows(chart, width) r
$$;

CREATE OR REPLACE FUNCTION queuety.failing_handlers(since timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(kind || jsonb_build_object('is_partial', kind ->> 'accuracy' <> 'exact')), '[]')
    FROM jsonb_array_elements(
        queuety.dashboard_failures(greatest(ceil(extract(epoch FROM now() - since) / 199), 1)::int, 200, 6) -> 'kinds') kind
$$;

CREATE OR REPLACE FUNCTION queuety.limited_settings() RETURNS TABLE (handler text, settings jsonb)
LANGUAGE sql AS $$
    SELECT h.name, h.settings FROM queuety.handler h WHERE h.is_limited
    UNION
    SELECT l.handler, queuety.merge_settings((SELECT h.settings FROM queuety.handler h WHERE h.name = l.handler), l.options)
    FROM queuety.telling_lanes(NULL, 300) l
$$;

CREATE OR REPLACE FUNCTION queuety.window_used(window_key text, most int, span interval)
RETURNS bigint
LANGUAGE sql AS $$
    SELECT least(coalesce((SELECT w.used FROM queuety.window_usage(window_key, span, now()) w), 0), most)
$$;
