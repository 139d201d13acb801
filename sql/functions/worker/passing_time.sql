-- For drain(advance=...). Time passes by moving back every time that the queue goes by. Leases, schedules and
-- finished jobs stay as they are. A new kind of time belongs in shift_windows, or else in timers and move_timers.
--
-- A test's tables have no statistics, so the functions rule out the plans that would be quadratic.

-- The times that are few, and are moved at every step.
CREATE OR REPLACE FUNCTION queuety.shift_windows(span interval) RETURNS void
LANGUAGE sql SET enable_nestloop = off AS $$
    DELETE FROM queuety.rate_entry e USING queuety.rate_window w
    WHERE w.key = e.key AND e.taken_at - span + w.longest < clock_timestamp();
    UPDATE queuety.rate_entry e SET taken_at = e.taken_at - span;
    UPDATE queuety.gate g SET opens_at = g.opens_at - span WHERE isfinite(g.opens_at);
    UPDATE queuety.step s SET deadline = s.deadline - span WHERE s.finished_at IS NULL AND s.deadline IS NOT NULL;
    UPDATE queuety.run r SET ended_at = r.ended_at - span WHERE r.last_collected = 0 AND r.ended_at IS NOT NULL;
    UPDATE queuety.signal s SET sent_at = s.sent_at - span;
$$;

-- The times that each waiting job has. Time must stop at those that are awaited, since something may start
-- then. A deadline is one of them only if another job can be waiting for this one to end.
CREATE OR REPLACE FUNCTION queuety.timers(handlers text[], queues text[])
RETURNS TABLE (job_id bigint, kind text, at timestamptz, is_awaited boolean)
LANGUAGE sql STABLE AS $$
    SELECT j.id, 'due', j.available_at,
        j.waiting_for = 0 AND j.handler = ANY (handlers) AND coalesce(j.queue = ANY (queues), true)
    FROM queuety.job j WHERE j.claim IS NULL AND isfinite(j.available_at)
    UNION ALL
    SELECT j.id, 'deadline', queuety.deadline_in(j.options), j.batch_id IS NOT NULL OR j.lane < 0
        OR j.options ? 'order_key' OR j.id IN (SELECT d.parent_id FROM queuety.dependency d)
    FROM queuety.job j WHERE j.claim IS NULL AND j.options ->> 'expires_at' IS NOT NULL
    UNION ALL
    SELECT j.id, 'created', j.created_at, false FROM queuety.job j WHERE j.claim IS NULL
$$;

-- The arrays are parallel. It passes over jobs that another transaction has locked.
CREATE OR REPLACE FUNCTION queuety.move_timers(job_ids bigint[], kinds text[], spans interval[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    moved_ids bigint[];
BEGIN
    WITH moved AS (
        UPDATE queuety.job j
        SET available_at = j.available_at - coalesce(span.due, '0'),
            options = queuety.with_deadline(j.options, queuety.deadline_in(j.options) - span.deadline),
            created_at = j.created_at - coalesce(span.created, '0')
        FROM (
            SELECT t.id, max(t.span) FILTER (WHERE t.kind = 'due'), max(t.span) FILTER (WHERE t.kind = 'deadline'),
                max(t.span) FILTER (WHERE t.kind = 'created')
            FROM unnest(job_ids, kinds, spans) t (id, kind, span) GROUP BY t.id
        ) span (id, due, deadline, created), LATERAL (
            SELECT f.ctid FROM queuety.job f WHERE f.id = span.id AND f.claim IS NULL FOR NO KEY UPDATE SKIP LOCKED
        ) free
        WHERE j.ctid = free.ctid RETURNING j.id
    )
    SELECT array_agg(m.id) INTO moved_ids FROM moved m;
    PERFORM queuety.note_arrivals(moved_ids);
    PERFORM queuety.watch_deadlines(moved_ids);
END $$;

-- How long the next step is, which timers it moves, and the clock after it. All numbers are microseconds.
--
-- Moving every job at every step would write each thousands of times. So a timer is moved only once it is due,
-- and at the last step. Until then it is late, which harms nothing, and the clock says how late. It holds the
-- time that has passed, when the last step was taken, and then two arrays: a fingerprint of each timer with its
-- value, and the time that had passed when it got that value. A timer that is not there has just been set.
CREATE OR REPLACE FUNCTION queuety.plan_time_step(
    worker queuety.worker, most bigint, INOUT clock text,
    OUT length bigint, OUT job_ids bigint[], OUT kinds text[], OUT spans interval[]
)
LANGUAGE plpgsql SET enable_nestloop = off AS $$
DECLARE
    now CONSTANT bigint := queuety.epoch_microseconds(clock_timestamp());
    old CONSTANT text[] := string_to_array(clock, ' ');
    passed CONSTANT bigint := coalesce(old[1]::bigint, 0);
    -- The worker has claimed since then, so it has seen whatever was due by then.
    seen_until CONSTANT bigint := coalesce(old[2]::bigint, now);
BEGIN
    WITH timer AS MATERIALIZED (
        SELECT t.*, passed - coalesce(noted.since, passed) AS lag
        FROM (
            SELECT t.job_id, t.kind, t.is_awaited, queuety.epoch_microseconds(t.at) AS value,
                hashtextextended(t.kind, t.job_id) AS name
            FROM queuety.timers(worker.handlers, worker.queues) t OFFSET 0
        ) t LEFT JOIN (SELECT unnest(old[3]::bigint[]), unnest(old[4]::bigint[])) noted (fingerprint, since)
            ON noted.fingerprint = t.name # t.value
    ), step (span) AS MATERIALIZED (
        -- The first step is empty, for the jobs that have fallen due since the worker last claimed.
        SELECT CASE WHEN old IS NULL THEN 0 ELSE greatest(0, least(most,
            (SELECT min(t.value - t.lag) - now FROM timer t WHERE t.is_awaited AND t.value > seen_until),
            (SELECT queuety.epoch_microseconds(min(g.opens_at)) - now FROM queuety.gate g
             WHERE isfinite(g.opens_at) AND g.opens_at > to_timestamp(seen_until / 1e6)
                AND coalesce(g.queue = ANY (worker.queues), true)))) END
    ), planned AS (
        -- All the timers of a job move together, so that its handler finds its age right.
        SELECT t.*, CASE WHEN (TABLE step) = most OR t.job_id IN (
            SELECT due.job_id FROM timer due WHERE (due.is_awaited OR due.kind = 'deadline')
                AND due.value > seen_until AND due.value - due.lag <= now + (TABLE step)
        ) THEN t.lag + (TABLE step) ELSE 0 END AS move
        FROM timer t OFFSET 0
    )
    SELECT (TABLE step), array_agg(p.job_id) FILTER (WHERE p.move > 0), array_agg(p.kind) FILTER (WHERE p.move > 0),
        array_agg(p.move * interval '1 microsecond') FILTER (WHERE p.move > 0),
        concat_ws(' ', passed + (TABLE step), now,
            array_agg(p.name # (p.value - p.move)), array_agg(passed - p.lag + p.move))
    INTO length, job_ids, kinds, spans, clock FROM planned p;
END $$;

-- Lets time pass until the worker may have something to do, and for `seconds` at most. Returns {"left": the
-- seconds that remain, "clock": what the next step needs}. To stop early, take a step of 0 seconds.
CREATE OR REPLACE FUNCTION queuety.advance_time(worker_id bigint, seconds float8, clock text = NULL) RETURNS json
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    most bigint;
    step record;
BEGIN
    PERFORM queuety.refuse(format('seconds must be from 0 to 1000 years, got %L', seconds))
    WHERE (seconds BETWEEN 0 AND extract(epoch FROM interval '1000 years')) IS NOT true;
    most := round(seconds * 1e6);
    step := queuety.plan_time_step(worker, most, clock);
    PERFORM queuety.move_timers(step.job_ids, step.kinds, step.spans) WHERE step.job_ids IS NOT NULL;
    PERFORM queuety.shift_windows(step.length * interval '1 microsecond') WHERE step.length > 0;
    RETURN json_build_object(
        'left', (most - step.length) / 1e6, 'clock', CASE WHEN step.length < most THEN step.clock END);
END $$;
