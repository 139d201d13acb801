-- A schedule's row holds its next tick. One transaction both enqueues that tick's job and stores the
-- following tick, so there is one job for each tick however many workers try. Workers, not SQL, compute
-- the ticks of cron expressions.

-- What a worker needs to advance a schedule. "after" is the time that its next tick must follow. That
-- is the present, so all the ticks that were missed make one job.
CREATE OR REPLACE FUNCTION queuety.describe_tick(s queuety.schedule) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'name', s.name, 'cron', queuety.expand_cron(s.cron), 'timezone', s.timezone, 'tick', s.next_at,
        'created_at', s.created_at,
        'after', CASE WHEN s.next_at IS NULL THEN greatest(s.created_at, s.last_tick_at) ELSE now() END)
$$;

-- Returns {"due", "wait", "stopped"}: up to 200 schedules to advance, the seconds until the next one is
-- due, and some that another worker could not read. It leaves out those that a transaction has locked,
-- so that they cannot crowd out the others, and those that are paused.
CREATE OR REPLACE FUNCTION queuety.due_schedules() RETURNS jsonb
LANGUAGE sql AS $$
    WITH unread AS (
        SELECT s FROM queuety.schedule s WHERE s.paused_at IS NULL AND s.next_at IS NULL AND s.last_error IS NULL
        LIMIT 100 FOR NO KEY UPDATE SKIP LOCKED
    ), ticking AS (
        SELECT s FROM queuety.schedule s WHERE s.paused_at IS NULL AND s.next_at <= now()
        ORDER BY s.next_at NULLS FIRST LIMIT 100 FOR NO KEY UPDATE SKIP LOCKED
    )
    SELECT jsonb_build_object(
        'due', ARRAY(
            SELECT queuety.describe_tick(due.s) FROM (
                SELECT s, sum(pg_column_size((s).job)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                FROM (TABLE unread UNION ALL TABLE ticking) every_kind
            ) due (s, bytes_before) WHERE coalesce(due.bytes_before, 0) < 2 * 1024 * 1024),
        'wait', (
            SELECT CASE WHEN s.next_at > now() THEN extract(epoch FROM s.next_at - now()) ELSE 0.1 END
            FROM queuety.schedule s WHERE s.paused_at IS NULL AND s.next_at IS NOT NULL
            ORDER BY s.next_at NULLS FIRST LIMIT 1),
        'stopped', ARRAY(
            SELECT queuety.describe_tick(s) FROM queuety.schedule s
            WHERE s.paused_at IS NULL AND s.next_at IS NULL AND s.last_error IS NOT NULL LIMIT 100))
$$;

-- Enqueues a locked schedule's job, or counts a skipped tick if `overlap` forbids that. Returns the row as
-- the caller is to store it.
CREATE OR REPLACE FUNCTION queuety.with_new_job(INOUT schedule queuety.schedule)
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
BEGIN
    IF NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = schedule.last_job_id) THEN
        schedule.ended_job_id := schedule.last_job_id;
        schedule.overlapped_job_id := NULL;
    ELSIF schedule.overlap = 'skip' THEN
        schedule.skipped_ticks := schedule.skipped_ticks + 1;
        RETURN;
    ELSIF NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = schedule.overlapped_job_id) THEN
        -- If each job outlasts the next tick, the last one never shows an outcome. So we follow one to its end.
        schedule.ended_job_id := coalesce(schedule.overlapped_job_id, schedule.ended_job_id);
        schedule.overlapped_job_id := schedule.last_job_id;
    END IF;

    PERFORM queuety.skip_ids_in_use();
    job := queuety.draft_job(
        schedule.bare_job ->> 'handler', queuety.options_in(schedule.bare_job), clock_timestamp());
    -- This comes after the check of its options, which refuses `schedule`. So no dispatch can pass for a schedule's.
    job.options := coalesce(job.options, '{}') || jsonb_build_object('schedule', schedule.name);
    job.payload := queuety.payload_in(schedule.job);
    job.payload_bytes := queuety.measure_payload(job.payload);
    job.id := nextval('queuety.job_id');
    schedule.last_job_id := queuety.insert_job(job);
    schedule.skipped_ticks := 0;
END $$;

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
    -- The pause is checked apart, so that the planner cannot read all of schedule_by_next_tick to find one row.
    IF NOT FOUND OR schedule.paused_at IS NOT NULL THEN
        RETURN false;
    END IF;

    IF schedule.next_at IS NOT NULL THEN
        schedule := queuety.with_new_job(schedule);
    END IF;
    UPDATE queuety.schedule s
    SET next_at = coalesce(queuety.tick_after(s.every, now()), following), last_error = error,
        last_tick_at = coalesce(s.next_at, s.last_tick_at), last_job_id = schedule.last_job_id,
        ended_job_id = schedule.ended_job_id, overlapped_job_id = schedule.overlapped_job_id,
        skipped_ticks = schedule.skipped_ticks
    WHERE s.name = schedule.name;
    RETURN true;
END $$;

-- `ticks` is [{"due", "following", "error"}], the arguments of advance_schedule. Returns how many
-- schedules this call advanced.
CREATE OR REPLACE FUNCTION queuety.advance_schedules(ticks jsonb) RETURNS bigint
LANGUAGE sql AS $$
    SELECT count(*) FILTER (WHERE queuety.advance_schedule(t.due, t.following, t.error))
    FROM jsonb_to_recordset(ticks) AS t (due jsonb, following timestamptz, error text)
$$;
