-- Recurring jobs. A schedule's row holds its next tick. One transaction both enqueues that tick's job
-- and stores the following tick, so there is one job for each tick however many workers try.
-- Workers, not SQL, compute the ticks of cron expressions.

-- Checks an expression's shape, numbers and dates. Only workers know the whole grammar, and they store
-- any other fault as the schedule's last_error.
CREATE OR REPLACE FUNCTION queuety.cron_problem(cron text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN cardinality(fields) NOT IN (5, 6) OR cron !~ '^[\w\s*/,#-]{9,255}$'
            THEN format('cron must have five fields, or six with seconds first, got %L', cron)
        WHEN EXISTS (
            SELECT FROM generate_series(0, cardinality(fields) - 1) back,
                regexp_matches(fields[cardinality(fields) - back], '(?:^|[,-])(\d+)', 'g') number
            WHERE number[1]::numeric NOT BETWEEN (back IN (1, 2))::int
                AND ('{7, 12, 31, 23, 59, 59}'::int[])[back + 1])
            THEN format('cron %L has a number that is out of range', cron)
        WHEN cron ~* '\s(3[01]\s+(0?2|feb)|31\s+(0?[469]|11|apr|jun|sep|nov))\s+\S+\s*$'
            THEN format('cron %L names a day that its month does not have', cron) END
    FROM regexp_split_to_array(btrim(cron), '\s+') fields
$$;

-- Ticks count from the epoch, so that declaring a schedule again does not shift them.
CREATE OR REPLACE FUNCTION queuety.tick_after(every interval, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT date_bin(every, at, 'epoch') + every
$$;

-- Creates or changes a schedule. `job` is an item, as for dispatch_many.
CREATE OR REPLACE FUNCTION queuety.add_schedule(
    name text, job jsonb, cron text = NULL, every interval = NULL, timezone text = 'UTC',
    overlap text = 'allow'
) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    every := make_interval(secs => extract(epoch FROM every));  -- no months, and days of 24 hours
    PERFORM FROM queuety.schedule s
    WHERE (s.name, s.job, s.cron, s.every, s.timezone, s.overlap)
        IS NOT DISTINCT FROM (name, job, cron, every, timezone, overlap);
    IF FOUND THEN
        RETURN;
    END IF;

    PERFORM queuety.refuse(queuety.name_problem('a schedule''s name', name));
    PERFORM queuety.refuse(format('schedule %s: ', to_json(name)) || CASE
        WHEN num_nonnulls(cron, every) <> 1 THEN 'give either cron or every'
        WHEN every NOT BETWEEN '1 s' AND '100 years'
            THEN format('every must be from 1 second to 100 years, got %s', every)
        WHEN (overlap IN ('allow', 'skip')) IS NOT true
            THEN format('overlap must be allow or skip, got %L', left(overlap, 60))
        WHEN timezone IS DISTINCT FROM 'UTC'
            AND NOT EXISTS (SELECT FROM pg_timezone_names z WHERE z.name = timezone)
            THEN format('timezone must be a name such as Europe/Berlin, got %L', left(timezone, 60))
        WHEN job ? 'run_at' THEN 'its job cannot have a run_at'
        ELSE coalesce(queuety.cron_problem(cron), queuety.later_job_problem(job)) END);

    INSERT INTO queuety.schedule AS s (name, job, cron, every, timezone, overlap, created_at, next_at)
    VALUES (name, job, cron, every, timezone, overlap, at, queuety.tick_after(every, at))
    ON CONFLICT ON CONSTRAINT schedule_pkey DO UPDATE
    SET job = excluded.job, overlap = excluded.overlap;
    -- Changed timing counts from now. For a cron expression, a worker computes the first tick.
    UPDATE queuety.schedule s
    SET cron = cron, every = every, timezone = timezone, created_at = at, last_error = NULL,
        next_at = queuety.tick_after(every, at)
    WHERE s.name = name AND (s.cron, s.every, s.timezone) IS DISTINCT FROM (cron, every, timezone);
END $$;

CREATE OR REPLACE FUNCTION queuety.remove_schedule(name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queuety.schedule s WHERE s.name = remove_schedule.name;
    RETURN FOUND;
END $$;

-- `schedules` is [{"name", "job", "cron", "every", "timezone", "overlap"}], as an app declares them.
CREATE OR REPLACE FUNCTION queuety.publish_schedules(schedules jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.add_schedule(s.name, s.job, s.cron, make_interval(secs => s.every), s.timezone,
        s.overlap)
    FROM jsonb_to_recordset(schedules)
        AS s (name text, job jsonb, cron text, every float8, timezone text, overlap text)
    ORDER BY s.name;  -- so that two deployments that publish at once cannot deadlock
END $$;

CREATE OR REPLACE FUNCTION queuety.list_schedules() RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(
        to_jsonb(s) || jsonb_build_object('every', extract(epoch FROM s.every)) ORDER BY s.name), '[]')
    FROM queuety.schedule s
$$;

-- Returns {"due", "wait"}: the schedules to advance, and the seconds until the next one is due. Each
-- due schedule has "after", the time that its next tick must follow. That is the present, so all the
-- ticks that were missed make one job.
CREATE OR REPLACE FUNCTION queuety.due_schedules() RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'due', coalesce(jsonb_agg(jsonb_build_object(
            'name', s.name, 'cron', s.cron, 'timezone', s.timezone, 'tick', s.next_at,
            'created_at', s.created_at,
            'after', CASE WHEN s.next_at IS NULL THEN s.created_at ELSE now() END
        )) FILTER (WHERE coalesce(s.next_at <= now(), true)), '[]'),
        'wait', extract(epoch FROM min(s.next_at) FILTER (WHERE s.next_at > now()) - now()))
    FROM queuety.schedule s WHERE s.last_error IS NULL
$$;

-- Enqueues the job of a due schedule, unless another worker has. `following` is a cron expression's
-- next tick, or else `error` says why it has none. Returns whether this call advanced the schedule.
CREATE OR REPLACE FUNCTION queuety.advance_schedule(
    due jsonb, following timestamptz = NULL, error text = NULL
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    schedule queuety.schedule;
BEGIN
    SELECT * INTO schedule FROM queuety.schedule s
    WHERE s.name = due ->> 'name' AND s.created_at = (due ->> 'created_at')::timestamptz
        AND s.next_at IS NOT DISTINCT FROM (due ->> 'tick')::timestamptz
        AND coalesce(s.next_at <= now(), true)
    FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;

    IF schedule.next_at IS NOT NULL AND (schedule.overlap = 'allow'
        OR NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = schedule.last_job_id))
    THEN
        schedule.last_job_id := queuety.enqueue(
            schedule.job ->> 'handler', schedule.job -> 'payload', queuety.options_in(schedule.job));
    END IF;
    UPDATE queuety.schedule s
    SET next_at = coalesce(queuety.tick_after(s.every, now()), following), last_error = error,
        last_tick_at = coalesce(s.next_at, s.last_tick_at), last_job_id = schedule.last_job_id
    WHERE s.name = schedule.name;
    RETURN true;
END $$;
