-- Limits and budgets with their use, and whether they hold jobs back. See limit_lanes.sql for which are found.
--
-- A limit's `kind` is 'group' for a concurrency limit, 'key' or 'handler' for a rate limit, 'group budget' or
-- 'queue budget'. A group or a rate key that has jobs but no limit is listed too, with `allowed` NULL.

-- One row for each limit on each chosen lane, and for each that is set or published. `cost` is what the
-- lane's first job would take of the limit.
CREATE OR REPLACE FUNCTION queuety.limit_mentions(search text, most int)
RETURNS TABLE (
    kind text, name text, allowed int, span interval, cost int, first_due_at timestamptz, due bigint, accuracy text,
    is_complete boolean
)
LANGUAGE sql STABLE AS $$
    WITH lane AS (
        SELECT l.queue, l.handler, l.first_due_at, l.due, l.accuracy, l.is_complete, queuety.merge_settings(
            (SELECT h.settings FROM queuety.handler h WHERE h.name = l.handler), l.options) AS settings
        FROM queuety.telling_lanes(search, most) l
        UNION ALL
        SELECT NULL, h.name, NULL, 0, 'exact', true, h.settings FROM queuety.handler h WHERE h.is_limited
        OFFSET 0
    ), stored (kind, name, allowed, span) AS (
        SELECT CASE o.kind WHEN 'group' THEN o.kind ELSE split_part(o.name, ' ', 1) END COLLATE "default",
            CASE o.kind WHEN 'group' THEN o.name ELSE substr(o.name, strpos(o.name, ' ') + 1) END COLLATE "default",
            o.allowed, o.span
        FROM queuety.limit_override o
        UNION ALL
        SELECT b.kind || ' budget', b.name, b.units, NULL FROM queuety.budget b
    )
    SELECT m.*, l.first_due_at, l.due, l.accuracy, l.is_complete
    FROM lane l, LATERAL (SELECT * FROM queuety.limits_of(l.handler, l.settings) OFFSET 0) limits, LATERAL (
        SELECT 'group', limits.group_name, limits.group_limit, NULL::interval, 1 WHERE limits.group_name IS NOT NULL
        UNION ALL
        SELECT CASE WHEN l.settings ? 'rate_key' THEN 'key' ELSE 'handler' END,
            coalesce(l.settings ->> 'rate_key', l.handler), limits.rate_limit, limits.span, queuety.rate_cost_in(l.settings)
        WHERE limits.window_key IS NOT NULL OR l.settings ? 'rate_key'
        UNION ALL
        SELECT 'group budget', limits.group_name, limits.group_budget, NULL, queuety.cost_in(l.settings)
        WHERE limits.group_budget IS NOT NULL
        UNION ALL
        SELECT 'queue budget', b.name, b.units, NULL, queuety.cost_in(l.settings) FROM queuety.budget b
        WHERE b.kind = 'queue' AND b.name = l.queue) m
    UNION ALL
    SELECT s.*, 1, NULL, 0, 'exact', count(*) OVER () < most FROM (
        SELECT * FROM (SELECT * FROM stored LIMIT 120000) s
        WHERE search IS NULL OR strpos(lower(s.name), lower(search)) > 0 LIMIT most) s
    UNION ALL  -- a limit of just this name is found however many others there are
    SELECT named.kind, search, o.allowed, o.span, 1, NULL, 0, 'exact', true
    FROM (VALUES ('group', 'group', search), ('key', 'window', 'key ' || search), ('handler', 'window', 'handler ' || search))
        named (kind, stored_kind, stored_name),
        LATERAL (SELECT * FROM queuety.limit_override o WHERE (o.kind, o.name) = (stored_kind, stored_name) LIMIT 1) o
    UNION ALL
    SELECT b.kind || ' budget', b.name, b.units, NULL, 1, NULL, 0, 'exact', true FROM queuety.budget b
    WHERE b.kind IN ('group', 'queue') AND b.name = search
$$;

-- One row for each limit. Where its jobs name different numbers, it has the one that blocks, or else the
-- fullest. `waiting` counts the due jobs that come under it, and `needs` is what the one that it refuses costs.
CREATE OR REPLACE FUNCTION queuety.limits_in_use(search text, most int)
RETURNS TABLE (
    kind text, name text, allowed int, seconds float8, used bigint, is_blocking boolean, needs int,
    opens_at timestamptz, waiting bigint, accuracy text, waiting_since timestamptz, is_set_at_run_time boolean,
    is_complete boolean
)
LANGUAGE sql STABLE AS $$
    WITH mention AS MATERIALIZED (
        SELECT * FROM queuety.limit_mentions(search, most)
    ), queue_use (units) AS MATERIALIZED (
        SELECT jsonb_object_agg(r.queue, r.units) FROM (
            SELECT j.queue, coalesce(sum(j.cost_units), 0) AS units FROM queuety.job j
            WHERE j.worker_id IS NOT NULL GROUP BY j.queue) r
    ), variant AS MATERIALIZED (
        SELECT m.kind, m.name, m.allowed, m.span, max(m.cost) FILTER (WHERE m.due > 0) AS cost,
            min(m.first_due_at) AS first_due_at, sum(m.due) AS due, array_agg(m.accuracy) AS accuracies,
            coalesce(CASE m.kind
                WHEN 'group' THEN (SELECT count(*) FROM queuety.running_in_group(m.name, NULL))
                WHEN 'group budget' THEN (SELECT sum(r.cost_units) FROM queuety.running_in_group(m.name, NULL) r)
                WHEN 'queue budget' THEN (SELECT (u.units -> m.name)::bigint FROM queue_use u)
                ELSE (SELECT w.used FROM queuety.window_usage(m.kind || ' ' || m.name, m.span, now()) w) END, 0) AS used
        FROM mention m WHERE search IS NULL OR strpos(lower(m.name), lower(search)) > 0
        GROUP BY m.kind, m.name, m.allowed, m.span
    ), whole (is_complete) AS MATERIALIZED (
        SELECT bool_and(m.is_complete) FROM mention m
    )
    SELECT DISTINCT ON (v.kind, v.name) v.kind, v.name, v.allowed, extract(epoch FROM v.span)::float8, v.used,
        judged.is_blocking, CASE WHEN judged.is_blocking THEN v.cost END,
        CASE WHEN judged.is_blocking AND v.span IS NOT NULL
            THEN queuety.window_has_room_at(v.kind || ' ' || v.name, v.allowed, v.span, v.cost, now()) END,
        (sum(v.due) OVER same)::bigint,
        CASE WHEN bool_or('estimate' = ANY (v.accuracies)) OVER same THEN 'estimate'
            WHEN bool_or('at least' = ANY (v.accuracies)) OVER same OR NOT w.is_complete THEN 'at least' ELSE 'exact' END,
        min(v.first_due_at) OVER same,
        CASE v.kind WHEN 'group' THEN queuety.is_set_at_run_time('group', v.name)
            ELSE queuety.is_set_at_run_time('window', v.kind || ' ' || v.name) END,
        w.is_complete
    FROM variant v, whole w,
        LATERAL (SELECT v.due > 0 AND queuety.has_room(v.allowed, v.used, v.cost) IS false) judged (is_blocking)
    WINDOW same AS (PARTITION BY v.kind, v.name)
    ORDER BY v.kind, v.name, judged.is_blocking DESC, v.used::float8 / v.allowed DESC NULLS LAST, v.allowed
$$;

-- Returns {"limits": a page of limits_in_use, "count", "blocking": how many of them block jobs, "is_complete"}.
-- `search` is a part of a name, in any case. A limit with just that name comes first.
--
-- With by_waiting, those with the most waiting jobs come first. Otherwise those that block jobs do, and then
-- the fullest. Among equals the rarer kind leads, so that a thousand groups do not hide ten windows.
CREATE OR REPLACE FUNCTION queuety.find_limits(
    search text = NULL, by_waiting boolean = false, skipped int = 0, most int = 50
) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH found AS MATERIALIZED (
        -- A preview of a few reads fewer lanes.
        SELECT l.* FROM queuety.limits_in_use(search, CASE WHEN most > 10 THEN 600 ELSE 150 END) l
        WHERE l.allowed IS NOT NULL OR l.waiting > 0 OR l.used > 0 OR search IS NOT NULL
    )
    SELECT jsonb_build_object(
        'count', count(*), 'blocking', count(*) FILTER (WHERE f.is_blocking),
        'is_complete', coalesce(bool_and(f.is_complete), search IS NULL OR queuety.fits_in_sample('queuety.job', 4000)),
        'limits', ARRAY(
            SELECT to_jsonb(page.entry) - 'is_complete' FROM (
                SELECT l AS entry FROM found l
                ORDER BY l.name = search DESC, CASE WHEN by_waiting THEN l.waiting END DESC, l.is_blocking DESC,
                    CASE WHEN l.is_blocking THEN 1 ELSE least(l.used::float8 / coalesce(l.allowed, 'infinity'::float8), 1) END DESC,
                    count(*) OVER (PARTITION BY l.kind, l.is_blocking), l.waiting DESC, l.name, l.kind
                OFFSET skipped LIMIT most) page))
    FROM found f
$$;
