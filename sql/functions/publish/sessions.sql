-- Publishing in one call, as workers of version 0.1 and of other languages do. The publisher is then
-- the session, under its negated process id. It has no lease unless it goes on to send heartbeats,
-- which shows that it is a worker and not a `migrate --app`.

-- Records values that the caller has put into effect.
CREATE OR REPLACE FUNCTION queuety.declare_for_session(of_kind text, declared jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.publisher VALUES (-pg_backend_pid(), clock_timestamp(), clock_timestamp())
    ON CONFLICT (id) DO UPDATE
    SET (published_at, seen_at, lease) = (excluded.published_at, excluded.seen_at, NULL);
    PERFORM queuety.declare(-pg_backend_pid(), of_kind, declared);
    UPDATE queuety.declaration d SET apply_at = NULL
    WHERE d.publisher_id = -pg_backend_pid() AND d.kind = of_kind AND declared ? d.name;
END $$;

-- The lease is half a stale timeout, so that the settings of others return within a whole one.
CREATE OR REPLACE FUNCTION queuety.renew_session_publication(worker_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.publisher p
    SET seen_at = clock_timestamp(), lease = greatest(coalesce(
        (SELECT max(w.stale_timeout) FROM queuety.worker w WHERE w.id = ANY (worker_ids)) / 2, p.lease,
        (SELECT min(w.stale_timeout) FROM queuety.worker w) / 2, '7.5 s'), '1 s')
    WHERE p.ctid = (
        SELECT own.ctid FROM queuety.publisher own
        WHERE own.id = -pg_backend_pid() AND own.lease IS DISTINCT FROM '0' FOR UPDATE SKIP LOCKED);
END $$;

-- `handlers` is {"name": {settings}, ...}.
CREATE OR REPLACE FUNCTION queuety.publish(handlers jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
BEGIN
    PERFORM queuety.declare_for_session('handler', handlers);
    PERFORM queuety.store_handlers(handlers);
    PERFORM queuety.route_waiting_jobs(began)
    WHERE EXISTS (SELECT FROM queuety.handler h WHERE h.first_published_at >= began);
END $$;

-- As `publish`, for a transaction that may stay open for long. It must not hold the sweeps' lock, which would
-- stop all maintenance. It is no worker's call either, so it routes all the waiting jobs in one go.
CREATE OR REPLACE FUNCTION queuety.publish_in_transaction(handlers jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
    new record;
    job_ids bigint[];
BEGIN
    PERFORM queuety.declare_for_session('handler', handlers);
    PERFORM queuety.store_handlers(handlers);
    SELECT jsonb_object_agg(h.name, h.first_queue) FILTER (WHERE h.first_queue <> 'default') AS routes,
        array_agg(h.name) FILTER (WHERE h.settings ? 'expires_in') AS expiring
    INTO new FROM queuety.handler h WHERE h.first_published_at >= began;
    IF new.routes IS NOT NULL OR new.expiring IS NOT NULL THEN
        job_ids := ARRAY(
            SELECT j.id FROM queuety.job j WHERE new.routes ? j.handler OR j.handler = ANY (new.expiring));
        PERFORM queuety.route_jobs(job_ids, new.routes);
        PERFORM queuety.give_first_deadlines(job_ids, new.expiring);
    END IF;
END $$;

-- `schedules` is [{"name", "job", "cron", "every", "timezone", "overlap"}].
CREATE OR REPLACE FUNCTION queuety.publish_schedules(schedules jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.declare_for_session('schedule', jsonb_object_agg(coalesce(s ->> 'name', ''), s - 'name'))
    FROM jsonb_array_elements(schedules) s;
    PERFORM queuety.store_schedule(queuety.declared_schedule(s ->> 'name', s))
    FROM jsonb_array_elements(schedules) s
    ORDER BY s ->> 'name';  -- so that two deployments that publish at once cannot deadlock
END $$;
