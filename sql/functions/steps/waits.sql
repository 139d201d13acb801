-- Sleeps and receives. A wait is a step that has no outcome yet. Its job is suspended by a report that names it,
-- and runs again from the top once it can end. Only the handler's next call ends it, so a signal is never
-- spent on a step that a deploy has dropped.

-- Whether a pending job has yet to be woken from its waits, or to reach their first deadline.
CREATE OR REPLACE FUNCTION queuety.is_suspended(options jsonb, waiting_for int, available_at timestamptz, at timestamptz)
RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT options ? 'waits' AND (waiting_for > 0 OR available_at > at)
$$;

-- The signal that a receive would take: the first to be committed, unless that was too late.
CREATE OR REPLACE FUNCTION queuety.next_signal(job_id bigint, name text, deadline timestamptz) RETURNS SETOF tid
LANGUAGE sql STABLE AS $$
    SELECT first.ctid FROM (
        SELECT s.ctid, s.sent_at FROM queuety.signal s WHERE s.job_id = next_signal.job_id AND s.name = next_signal.name
        ORDER BY s.sent_at, s.number LIMIT 1) first
    WHERE first.sent_at <= coalesce(deadline, 'infinity')
$$;

-- Gives a sleep or a receive its outcome, if it has one by now. The caller has locked the job, and writes the step.
-- `at` comes before our snapshot, so if the deadline had passed by then, we see every signal that met it.
CREATE OR REPLACE FUNCTION queuety.try_to_end_wait(INOUT step queuety.step, at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    step.result := NULL;
    IF step.kind = 'receive' THEN
        DELETE FROM queuety.signal s
        WHERE s.ctid = (SELECT * FROM queuety.next_signal(step.job_id, step.signal, step.deadline))
        RETURNING s.value INTO step.result;
    END IF;
    step.result_bytes := coalesce(octet_length(step.result::text), 0);
    step.finished_at := CASE WHEN step.result IS NOT NULL OR step.deadline <= at THEN at END;
    IF step.kind = 'receive' AND step.result IS NULL AND step.finished_at IS NOT NULL THEN
        step.error := '{"type": "SignalTimeout"}';
    END IF;
END $$;

-- From when an open wait can end, or NULL if that is not known yet. It lets a worker that comes late give a race
-- between waits to the right one.
CREATE OR REPLACE FUNCTION queuety.wait_ends_at(step queuety.step) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE step.kind
        WHEN 'receive' THEN least(step.deadline, (
            SELECT s.sent_at FROM queuety.signal s
            WHERE s.ctid = (SELECT * FROM queuety.next_signal(step.job_id, step.signal, step.deadline))))
        WHEN 'run' THEN (
            SELECT r.ended_at FROM queuety.run r
            WHERE (r.job_id, r.name) = (step.job_id, step.name) AND r.last_unended = 0)
        ELSE step.deadline END;
END $$;

-- What is wrong with the `waits` of a report that suspends a job, or NULL.
CREATE OR REPLACE FUNCTION queuety.waits_problem(job_id jsonb, waits jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN CASE WHEN jsonb_typeof(waits) = 'array'
        THEN jsonb_array_length(waits) NOT BETWEEN 1 AND queuety.most_waits()
            OR EXISTS (SELECT FROM jsonb_array_elements(waits) name WHERE NOT queuety.is_json_name(name))
        ELSE true END
    THEN format('job %s must wait for a list of 1 to %s names of its steps', job_id, queuety.most_waits()) END;
END $$;

-- When the first of these waits ends by itself, or NULL if none does.
CREATE OR REPLACE FUNCTION queuety.first_deadline(job_id bigint, waits jsonb) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min((SELECT s.deadline FROM queuety.step s WHERE (s.job_id, s.name) = (first_deadline.job_id, named.name)))
        FROM jsonb_array_elements_text(waits) named (name));
END $$;
