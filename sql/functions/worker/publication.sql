-- Workers publish their handlers' settings to the database, so that the settings also hold for jobs
-- that are dispatched from SQL.

-- A job that names no queue goes to its handler's. If it was dispatched before that handler was ever
-- published, it went to 'default' instead. This moves such jobs to the right queue.
CREATE OR REPLACE FUNCTION queuety.route_waiting_jobs(published_since timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    routes CONSTANT jsonb := (
        SELECT jsonb_object_agg(h.name, h.first_queue) FROM queuety.handler h
        WHERE h.first_published_at >= published_since AND h.first_queue <> 'default');
BEGIN
    IF routes IS NOT NULL THEN
        UPDATE queuety.job j SET queue = routes ->> j.handler, unrouted = false
        WHERE j.id = ANY (ARRAY(
            SELECT w.id FROM queuety.job w
            WHERE w.unrouted AND w.claim IS NULL AND routes ? w.handler
            FOR NO KEY UPDATE SKIP LOCKED));
        IF FOUND THEN
            PERFORM queuety.announce(NULL);
        END IF;
    END IF;
END $$;

-- `handlers` is {"name": {settings}, ...}. Besides dispatch options, the settings may hold "tries",
-- which no dispatch overrides, and "failed", the handler to run when one of its jobs is buried.
CREATE OR REPLACE FUNCTION queuety.publish(handlers jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
BEGIN
    PERFORM queuety.refuse(format('handler %s: ', to_json(key)) || coalesce(
        queuety.name_problem('its name', key),
        queuety.options_problem(value - '{tries, failed}'::text[]),
        queuety.options_problem(jsonb_strip_nulls(
            jsonb_build_object('max_attempts', value -> 'tries', 'catch', value -> 'failed')))))
    FROM jsonb_each(handlers);

    -- Rows are written in order of name, so that two deployments that publish at once cannot deadlock.
    INSERT INTO queuety.handler AS h
    SELECT key, value, value ?| '{rate_limit, concurrency_group}', coalesce(value ->> 'queue', 'default'),
        coalesce(value -> 'priority', '0')::int, queuety.max_attempts_in(value), queuety.handler_lane(key),
        value ->> 'queue', began
    FROM jsonb_each(handlers) ORDER BY key
    ON CONFLICT (name) DO UPDATE
    SET (settings, is_limited, queue, priority, max_attempts) =
        (excluded.settings, excluded.is_limited, excluded.queue, excluded.priority, excluded.max_attempts)
    WHERE h.settings <> excluded.settings;

    IF FOUND THEN
        PERFORM queuety.route_waiting_jobs(began);
        PERFORM queuety.announce(NULL);  -- a limit may have opened
    END IF;
END $$;
