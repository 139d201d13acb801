-- Workers publish their handlers' settings to the database, so that the settings also hold for jobs
-- that are dispatched from SQL.

-- Gives a deadline to those of these jobs that were dispatched before their handler was first published with an
-- expires_in. One that has had an attempt is left alone, since its first due time is no longer known.
CREATE OR REPLACE FUNCTION queuety.give_first_deadlines(job_ids bigint[], handlers text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    job_ids := ARRAY(
        SELECT j.id FROM queuety.job j
        WHERE j.id = ANY (job_ids) AND j.handler = ANY (handlers) AND j.attempts = 0
            AND (j.options ?| '{expires_at, retried, has_steps}') IS NOT true
            AND j.created_at <= (SELECT h.first_published_at FROM queuety.handler h WHERE h.name = j.handler)
        FOR NO KEY UPDATE SKIP LOCKED);
    UPDATE queuety.job j
    SET options = queuety.with_deadline(j.options, queuety.deadline_for(
        NULL, (SELECT h.settings FROM queuety.handler h WHERE h.name = j.handler), j.available_at))
    WHERE j.id = ANY (job_ids);
    PERFORM queuety.watch_deadlines(job_ids);
END $$;

-- A job that names no queue goes to its handler's. If it was dispatched before that handler was ever
-- published, it went to 'default' instead. This moves those of these jobs whose handler is in `routes`,
-- which is {"handler": "queue", ...}.
CREATE OR REPLACE FUNCTION queuety.route_jobs(job_ids bigint[], routes jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    moved CONSTANT bigint[] := ARRAY(
        SELECT w.id FROM queuety.job w
        WHERE w.id = ANY (job_ids) AND w.unrouted AND w.claim IS NULL AND routes ? w.handler
        FOR NO KEY UPDATE SKIP LOCKED);
BEGIN
    IF moved <> '{}' THEN
        UPDATE queuety.job j SET queue = routes ->> j.handler, unrouted = false WHERE j.id = ANY (moved);
        PERFORM queuety.note_arrivals(moved);
        PERFORM queuety.announce(NULL);
    END IF;
END $$;

-- One step of a sweep that moves such jobs to the right queue, and gives them their handler's expiry. The
-- sweep begins if a handler was first published since the given time.
--
-- Returns whether the sweep has further to go.
CREATE OR REPLACE FUNCTION queuety.route_waiting_jobs(published_since timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 2000;
    after bigint;
    ids bigint[];
    routes jsonb;
    expiring text[];
BEGIN
    IF NOT queuety.try_lock_sweeps() THEN
        RETURN false;  -- maintain() begins it again for the next ten minutes
    END IF;
    after := queuety.swept_to('routing')::bigint;
    SELECT jsonb_object_agg(h.name, h.first_queue) INTO routes FROM queuety.handler h
    WHERE h.first_queue <> 'default' HAVING after IS NOT NULL OR max(h.first_published_at) >= published_since;
    -- An expires_in that a handler gets long after its first publication is only for new jobs.
    SELECT array_agg(h.name) INTO expiring FROM queuety.handler h
    WHERE h.settings ? 'expires_in' AND h.first_published_at >= now() - interval '10 minutes'
    HAVING after IS NOT NULL OR max(h.first_published_at) >= published_since;
    IF routes IS NULL AND expiring IS NULL THEN
        RETURN false;
    END IF;

    ids := ARRAY(SELECT j.id FROM queuety.job j WHERE j.id > coalesce(after, 0) ORDER BY j.id LIMIT most);
    PERFORM queuety.route_jobs(ids, routes);
    PERFORM queuety.give_first_deadlines(ids, expiring) WHERE expiring IS NOT NULL;
    PERFORM queuety.move_sweep('routing', ids[most]::text);
    RETURN cardinality(ids) = most;
END $$;

-- Besides dispatch options, the settings may hold "tries", which no dispatch overrides, and "failed",
-- the handler to run when one of its jobs is buried.
CREATE OR REPLACE FUNCTION queuety.handler_problem(name text, settings jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('handler %s: ', to_json(name)) || coalesce(
        queuety.name_problem('its name', name),
        queuety.settings_problem(settings - '{tries, failed}'::text[]),
        queuety.options_problem(jsonb_strip_nulls(
            jsonb_build_object('max_attempts', settings -> 'tries', 'catch', settings -> 'failed'))))
$$;

CREATE OR REPLACE FUNCTION queuety.limit_settings(settings jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT settings - '{queue, priority, max_attempts, tries, backoff, jitter, timeout, failed, expires_in}'::text[]
$$;

-- `handlers` is {"name": {settings}, ...}, and has been checked.
CREATE OR REPLACE FUNCTION queuety.store_handlers(handlers jsonb, overwrites boolean = true) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.reopen_handler(h.name) FROM jsonb_each(handlers) new, queuety.handler h
    WHERE overwrites AND h.name = new.key AND queuety.limit_settings(h.settings) <> queuety.limit_settings(new.value);

    -- Rows are written in order of name, so that two deployments that publish at once cannot deadlock.
    INSERT INTO queuety.handler AS h
    SELECT key, value, value ?| '{rate_limit, concurrency_group}', coalesce(value ->> 'queue', 'default'),
        coalesce(value -> 'priority', '0')::int, queuety.max_attempts_in(value), queuety.handler_lane(key),
        value ->> 'queue', clock_timestamp()
    FROM jsonb_each(handlers) ORDER BY key
    ON CONFLICT (name) DO UPDATE
    SET (settings, is_limited, queue, priority, max_attempts) =
        (excluded.settings, excluded.is_limited, excluded.queue, excluded.priority, excluded.max_attempts)
    WHERE overwrites AND h.settings <> excluded.settings;

    IF FOUND THEN
        PERFORM queuety.announce(NULL);  -- a limit may have opened
    END IF;
END $$;

-- A claim takes only the jobs of published handlers. So this publishes those of a worker's that nobody has,
-- with their declared settings or else none. It passes over one that a user's open transaction is publishing,
-- and maintain() tries that again, in case the transaction rolls back.
CREATE OR REPLACE FUNCTION queuety.publish_missing_handlers(handlers text[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
DECLARE
    stop_at CONSTANT timestamptz := clock_timestamp() + '50 ms';
    missing text;
BEGIN
    FOR missing IN
        SELECT wanted FROM unnest(handlers) wanted
        WHERE (SELECT true FROM queuety.handler h WHERE h.name = wanted) IS NULL
        ORDER BY random()  -- so that many locked ones do not keep the others out for good
    LOOP
        BEGIN
            PERFORM queuety.store_handlers(overwrites => false, handlers => jsonb_build_object(
                missing, coalesce((queuety.newest_declaration('handler', missing)).value, '{}')));
        EXCEPTION WHEN lock_not_available THEN
            EXIT WHEN clock_timestamp() > stop_at;
        END;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION queuety.is_published(handler text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM queuety.handler h WHERE h.name = handler)
$$;
