-- Run-time limits, which outweigh those that jobs and handlers carry.

-- A NULL for `most` removes the limit.
CREATE OR REPLACE FUNCTION queuety.override_limit(limit_kind text, limit_name text, most int, length interval)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF most IS NULL THEN
        DELETE FROM queuety.limit_override o WHERE o.kind = limit_kind AND o.name = limit_name;
    ELSE
        INSERT INTO queuety.limit_override VALUES (limit_kind, limit_name, most, length)
        ON CONFLICT (kind, name) DO UPDATE SET allowed = excluded.allowed, span = excluded.span;
    END IF;
    PERFORM queuety.reopen_limit(queuety.limit_lock_key(limit_kind, limit_name));
END $$;

CREATE OR REPLACE FUNCTION queuety.set_concurrency_limit(concurrency_limit int, concurrency_group text)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.refuse(coalesce(queuety.name_problem('concurrency_group', concurrency_group),
        queuety.options_problem(jsonb_strip_nulls(jsonb_build_object('concurrency_limit', concurrency_limit)))));
    PERFORM queuety.override_limit('group', concurrency_group, concurrency_limit, NULL);
END $$;

CREATE OR REPLACE FUNCTION queuety.set_rate_limit(
    rate_limit int, rate_window interval = NULL, rate_key text = NULL, handler text = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- In seconds, as a job's window is, so that a day is as long when the clocks change.
    seconds CONSTANT jsonb := to_jsonb(CASE WHEN rate_limit IS NOT NULL THEN extract(epoch FROM rate_window) END);
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN num_nonnulls(rate_key, handler) <> 1
            THEN 'a rate limit belongs to a rate key or to a handler; name one of them'
        ELSE coalesce(
            queuety.name_problem(CASE WHEN handler IS NULL THEN 'rate_key' ELSE 'handler' END,
                coalesce(rate_key, handler)),
            queuety.options_problem(jsonb_strip_nulls(
                jsonb_build_object('rate_limit', rate_limit, 'rate_window', seconds)))) END);
    PERFORM queuety.override_limit(
        'window', queuety.window_key(handler, rate_key), rate_limit, queuety.seconds(seconds));
END $$;

-- Each is {"kind": "group", "key" or "handler", "name", "limit", "seconds"}.
CREATE OR REPLACE FUNCTION queuety.list_limits() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'kind', CASE o.kind WHEN 'group' THEN o.kind ELSE split_part(o.name, ' ', 1) END,
        'name', CASE o.kind WHEN 'group' THEN o.name ELSE substr(o.name, strpos(o.name, ' ') + 1) END,
        'limit', o.allowed, 'seconds', extract(epoch FROM o.span)::float8
    ) ORDER BY o.kind, o.name), '[]') FROM queuety.limit_override o
$$;
