-- Storing schedules. flow/ticks.sql turns them into jobs.

-- The five fields that a macro such as @daily stands for. Any other expression is returned as it is.
CREATE OR REPLACE FUNCTION queuety.expand_cron(cron text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE lower(btrim(cron))
        WHEN '@hourly' THEN '0 * * * *'
        WHEN '@daily' THEN '0 0 * * *'
        WHEN '@midnight' THEN '0 0 * * *'
        WHEN '@weekly' THEN '0 0 * * 0'
        WHEN '@monthly' THEN '0 0 1 * *'
        WHEN '@yearly' THEN '0 0 1 1 *'
        WHEN '@annually' THEN '0 0 1 1 *'
        ELSE cron END
$$;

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

-- Reading pg_timezone_names takes tens of milliseconds, which adds up over thousands of schedules, so
-- this tries the name instead. PostgreSQL also takes POSIX rules, such as UTC+3. Those all have a digit,
-- and the pattern lists the few zones that have one too.
CREATE OR REPLACE FUNCTION queuety.is_time_zone(zone text) RETURNS boolean
LANGUAGE plpgsql SET timezone = 'UTC' AS $$
BEGIN
    IF zone ~ ('^([A-Za-z][A-Za-z_/-]*|EST5EDT|CST6CDT|MST7MDT|PST8PDT|(Etc/)?GMT[+-]?0'
        '|Etc/GMT([+-][1-9]|[+-]1[0-2]|-1[34]))$')
    THEN
        RETURN set_config('timezone', zone, true) = zone;
    END IF;
    RETURN false;
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN false;
END $$;

CREATE OR REPLACE FUNCTION queuety.schedule_problem(s queuety.schedule) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        queuety.name_problem('a schedule''s name', s.name),
        format('schedule %s: ', to_json(s.name)) || CASE
            WHEN num_nonnulls(s.cron, s.every) <> 1 THEN 'give either cron or every'
            WHEN s.every NOT BETWEEN '1 s' AND '100 years'
                THEN format('every must be from 1 second to 100 years, got %s', s.every)
            WHEN (s.overlap IN ('allow', 'skip')) IS NOT true
                THEN format('overlap must be allow or skip, got %L', left(s.overlap, 60))
            WHEN NOT queuety.is_time_zone(s.timezone)
                THEN format('timezone must be a name such as Europe/Berlin, got %L', left(s.timezone, 60))
            WHEN s.job ? 'run_at' THEN 'its job cannot have a run_at'
            WHEN s.job ->> 'expires_at' IS NOT NULL THEN 'its job cannot have an expires_at; use expires_in'
            ELSE coalesce(queuety.cron_problem(queuety.expand_cron(s.cron)), queuety.later_job_problem(s.job))
        END);
END $$;

-- The row for a schedule that an app declares as {"job", "cron", "every", "timezone", "overlap"}.
CREATE OR REPLACE FUNCTION queuety.declared_schedule(name text, declared jsonb) RETURNS queuety.schedule
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    s queuety.schedule;
BEGIN
    SELECT name, d.job, d.cron, make_interval(secs => d.every), d.timezone, d.overlap, true
    INTO s.name, s.job, s.cron, s.every, s.timezone, s.overlap, s.is_declared
    FROM jsonb_to_record(declared) AS d (job jsonb, cron text, every float8, timezone text, overlap text);
    RETURN s;
END $$;

CREATE OR REPLACE FUNCTION queuety.is_stored(wanted queuety.schedule) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM queuety.schedule s
        WHERE s.name = wanted.name AND (s.job, s.cron, s.every, s.timezone, s.overlap)
            IS NOT DISTINCT FROM (wanted.job, wanted.cron, wanted.every, wanted.timezone, wanted.overlap));
END $$;

-- Creates or changes a schedule that has been checked. If nothing changes, it takes no lock.
CREATE OR REPLACE FUNCTION queuety.store_schedule(wanted queuety.schedule) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    PERFORM FROM queuety.schedule s
    WHERE s.name = wanted.name AND s.is_declared = wanted.is_declared AND s.last_error IS NULL;
    IF FOUND AND queuety.is_stored(wanted) THEN
        RETURN;
    END IF;

    wanted.next_at := queuety.tick_after(wanted.every, at);
    INSERT INTO queuety.schedule (name, job, cron, every, timezone, overlap, created_at, next_at, is_declared)
    VALUES (wanted.name, wanted.job, wanted.cron, wanted.every, wanted.timezone, wanted.overlap, at,
        wanted.next_at, wanted.is_declared)
    ON CONFLICT (name) DO UPDATE
    SET job = excluded.job, overlap = excluded.overlap, is_declared = excluded.is_declared;
    -- Changed timing counts from now, and so does a schedule that had stopped. For a cron expression,
    -- a worker computes the first tick.
    UPDATE queuety.schedule s
    SET cron = wanted.cron, every = wanted.every, timezone = wanted.timezone, created_at = at,
        next_at = wanted.next_at, last_error = NULL
    WHERE s.name = wanted.name AND (s.last_error IS NOT NULL
        OR (s.cron, s.every, s.timezone) IS DISTINCT FROM (wanted.cron, wanted.every, wanted.timezone));
END $$;

-- A generated column would do, but adding one rewrites the table, which then looks empty to older snapshots.
CREATE OR REPLACE FUNCTION queuety.fill_bare_job() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.bare_job := NEW.job - 'payload';
    RETURN NEW;
END $$;

IF installed_version < 12 THEN
    CREATE TRIGGER fill_bare_job BEFORE INSERT OR UPDATE OF job ON queuety.schedule
    FOR EACH ROW EXECUTE FUNCTION queuety.fill_bare_job();
    ALTER TABLE queuety.schedule ENABLE ALWAYS TRIGGER fill_bare_job;
END IF;

-- `job` is an item, as for dispatch_many.
CREATE OR REPLACE FUNCTION queuety.add_schedule(
    name text, job jsonb, cron text = NULL, every interval = NULL, timezone text = 'UTC',
    overlap text = 'allow'
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- Through seconds, an interval has no months, and its days have 24 hours.
    wanted queuety.schedule := queuety.declared_schedule(name, jsonb_build_object('job', job, 'cron', cron,
        'every', extract(epoch FROM every), 'timezone', timezone, 'overlap', overlap));
BEGIN
    wanted.is_declared := false;
    PERFORM queuety.refuse(queuety.schedule_problem(wanted));
    PERFORM queuety.store_schedule(wanted);
END $$;

CREATE OR REPLACE FUNCTION queuety.remove_schedule(name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queuety.schedule s WHERE s.name = remove_schedule.name;
    RETURN FOUND;
END $$;
