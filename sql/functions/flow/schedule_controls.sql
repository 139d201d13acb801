-- What an operator does to a schedule. Storing a schedule never touches `paused_at`, so a pause outlives a deploy.

-- Refuses an unknown name, since whoever mistypes one would otherwise believe that it is paused.
CREATE OR REPLACE FUNCTION queuety.lock_schedule(name text) RETURNS queuety.schedule
LANGUAGE plpgsql AS $$
DECLARE
    schedule queuety.schedule;
BEGIN
    PERFORM queuety.refuse(queuety.name_problem('a schedule''s name', name));
    SELECT * INTO schedule FROM queuety.schedule s WHERE s.name = lock_schedule.name FOR UPDATE;
    IF NOT FOUND THEN
        PERFORM queuety.refuse(format('there is no schedule %s', to_json(name)));
    END IF;
    RETURN schedule;
END $$;

-- Dispatches the schedule's job now, even if it is paused, and returns the job's id. Its ticks stay as they are.
CREATE OR REPLACE FUNCTION queuety.run_schedule(name text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    schedule CONSTANT queuety.schedule := queuety.lock_schedule(name);
    made CONSTANT queuety.schedule := queuety.with_new_job(schedule);
BEGIN
    IF made.skipped_ticks > 0 THEN
        PERFORM queuety.refuse(format(
            'the jobs of schedule %s may not overlap, and job %s has not finished; wait for it, or cancel it',
            to_json(name), schedule.last_job_id));
    END IF;
    UPDATE queuety.schedule s
    SET last_job_id = made.last_job_id, ended_job_id = made.ended_job_id, overlapped_job_id = made.overlapped_job_id,
        skipped_ticks = 0
    WHERE s.name = schedule.name;
    RETURN made.last_job_id;
END $$;

-- Returns false if it was paused already.
CREATE OR REPLACE FUNCTION queuety.pause_schedule(name text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.lock_schedule(name);
    UPDATE queuety.schedule s SET paused_at = clock_timestamp()
    WHERE s.name = pause_schedule.name AND s.paused_at IS NULL;
    RETURN FOUND;
END $$;

-- Returns false if it was not paused. Ticks that have passed make no job.
CREATE OR REPLACE FUNCTION queuety.resume_schedule(name text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    schedule CONSTANT queuety.schedule := queuety.lock_schedule(name);
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    IF schedule.paused_at IS NULL THEN
        RETURN false;
    ELSIF schedule.next_at > at THEN
        UPDATE queuety.schedule s SET paused_at = NULL WHERE s.name = schedule.name;
    ELSE
        -- It counts from now, like changed timing. For a cron expression, a worker computes the next tick.
        UPDATE queuety.schedule s SET paused_at = NULL, created_at = at, next_at = queuety.tick_after(s.every, at)
        WHERE s.name = schedule.name;
    END IF;
    RETURN true;
END $$;
