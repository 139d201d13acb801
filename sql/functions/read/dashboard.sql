-- What the dashboard shows of jobs, batches and limits.

-- A summary of each of these jobs, newest first. Payloads are left out, since they may be large.
CREATE OR REPLACE FUNCTION queuety.dashboard_jobs(job_ids bigint[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(line ORDER BY line.id DESC), '[]') FROM unnest(job_ids) job_id,
    LATERAL (
        SELECT v.id, v.queue, v.handler, v.status, v.attempts, v.max_attempts, v.available_at,
            v.created_at, v.started_at, v.finished_at, left(v.last_error, 200) AS last_error,
            queuety.is_shown_suspended(v.id) AS is_suspended
        FROM queuety.jobs v WHERE v.id = job_id LIMIT 1) line
$$;

CREATE OR REPLACE FUNCTION queuety.dashboard_batches(before_id bigint, most int) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT to_jsonb(ARRAY(
        SELECT b FROM queuety.batches b WHERE b.id < coalesce(before_id, 9223372036854775807)
        ORDER BY b.id DESC LIMIT most))
$$;

-- No table lists the limits of groups and windows: they are in the settings of handlers and jobs. This
-- returns the settings of limited handlers, of running jobs, and of the first job of some limited lanes.
CREATE OR REPLACE FUNCTION queuety.limited_settings() RETURNS TABLE (handler text, settings jsonb)
LANGUAGE sql AS $$
    WITH RECURSIVE lane (queue, priority, lane, handler, options) AS (
        SELECT queue, priority, -9223372036854775807, NULL::text, NULL::jsonb
        FROM unnest(queuety.ready_queues()) queue, generate_series(0, 3) priority
        UNION ALL
        SELECT next.* FROM lane previous, LATERAL (
            SELECT j.queue, j.priority, j.lane, j.handler, j.options FROM queuety.job j
            WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = previous.queue
                AND j.priority = previous.priority AND j.lane > previous.lane AND j.lane < 0
            ORDER BY j.lane LIMIT 1) next
    ), limited AS (
        (SELECT l.handler, l.options FROM lane l WHERE l.handler IS NOT NULL LIMIT 300)
        UNION
        (SELECT j.handler, j.options FROM queuety.job j
         WHERE j.worker_id IS NOT NULL AND j.lane < 0 ORDER BY j.worker_id LIMIT 1000)
    )
    SELECT h.name, h.settings FROM queuety.handler h WHERE h.is_limited
    UNION
    SELECT l.handler, queuety.merge_settings(
        (SELECT h.settings FROM queuety.handler h WHERE h.name = l.handler), l.options)
    FROM limited l
$$;

CREATE OR REPLACE FUNCTION queuety.window_used(window_key text, most int, span interval)
RETURNS bigint
LANGUAGE sql AS $$
    SELECT least(coalesce((SELECT w.used FROM queuety.window_usage(window_key, span, now()) w), 0), most)
$$;

-- Limits with their current use, fullest first.
CREATE OR REPLACE FUNCTION queuety.dashboard_limits(most int) RETURNS jsonb
LANGUAGE sql AS $$
    WITH declared AS MATERIALIZED (
        SELECT l.* FROM queuety.limited_settings() s, queuety.limits_of(s.handler, s.settings) l
    ), overridden AS MATERIALIZED (
        SELECT * FROM queuety.limit_override o ORDER BY o.kind, o.name LIMIT 1000
    ), concurrency (name, allowed) AS (
        SELECT d.group_name, d.group_limit FROM declared d WHERE d.group_limit IS NOT NULL
        UNION
        SELECT o.name COLLATE "default", o.allowed FROM overridden o WHERE o.kind = 'group'
    ), rate (key, allowed, span) AS (
        SELECT d.window_key, d.rate_limit, d.span FROM declared d WHERE d.window_key IS NOT NULL
        UNION
        SELECT o.name COLLATE "default", o.allowed, o.span FROM overridden o WHERE o.kind = 'window'
    ), in_use (kind, name, used, allowed, seconds, is_set_at_run_time) AS (
        SELECT 'concurrency', c.name,
            (SELECT count(*) FROM queuety.job j WHERE j.held_group = c.name), c.allowed,
            NULL::float8, queuety.is_set_at_run_time('group', c.name)
        FROM concurrency c
        UNION ALL
        SELECT 'rate', substring(r.key FROM ' (.*)'), queuety.window_used(r.key, r.allowed, r.span),
            r.allowed, extract(epoch FROM r.span), queuety.is_set_at_run_time('window', r.key)
        FROM rate r
        UNION ALL
        SELECT b.kind || ' budget', b.name, queuety.units_in_use(b), b.units, NULL, false
        FROM queuety.budget b
    )
    SELECT to_jsonb(ARRAY(
        SELECT u FROM in_use u ORDER BY u.used::float8 / u.allowed DESC, u.name, u.kind LIMIT most))
$$;
