-- Waking a suspended job when a signal has come, or its children have ended. A deadline needs none of this: it
-- is the job's due time.
--
-- Whatever may end a wait appends a check in its own transaction, and so does the suspension. A worker takes the
-- check after that commit, locks the job, and then looks at its waits. Say a signal commits while its job is being
-- suspended. If the signal's check gets the lock first, the suspension's own check comes later, and sees the
-- signal. Otherwise the signal's check is put off until the suspension has committed. So no wake-up is lost.

CREATE OR REPLACE FUNCTION queuety.request_wake_checks(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.wake_check SELECT id, clock_timestamp(), 0 FROM unnest(job_ids) id;
END $$;

-- An exchange takes the checks that its own reports have made, and so wakes nobody for them. Any other check is
-- still there at commit. One that has been put off again is known to the workers already.
CREATE OR REPLACE FUNCTION queuety.announce_wake_check() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.wake_sleepers((SELECT j.queue FROM queuety.job j WHERE j.id = c.job_id))
    FROM queuety.wake_check c WHERE c.ctid = NEW.ctid;
    RETURN NULL;
END $$;

IF installed_version < 9 THEN
    CREATE CONSTRAINT TRIGGER announce_wake_check AFTER INSERT ON queuety.wake_check
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.tries <= 1) EXECUTE FUNCTION queuety.announce_wake_check();
END IF;

-- The next two functions read about `most` rows, and return how many in `work`. Their `finding` is 'ready' if
-- the job is to be woken, 'done' if the check can go, 'unfinished' if there is more to read, or 'locked'.

-- For a job that could not be locked in queuety.job.
CREATE OR REPLACE FUNCTION queuety.check_absent_job(job_id bigint, most int, OUT finding text, OUT work int)
LANGUAGE plpgsql AS $$
DECLARE
    -- The lock on its history makes sure that whoever deletes the job sees the signals that we see.
    status CONSTANT text := CASE
        WHEN EXISTS (SELECT FROM queuety.job j WHERE j.id = job_id) THEN NULL
        WHEN EXISTS (SELECT FROM queuety.history h WHERE h.id = job_id) THEN (
            SELECT CASE WHEN queuety.has_steps(h.options) THEN h.status ELSE 'plain' END
            FROM queuety.history h WHERE h.id = job_id FOR KEY SHARE SKIP LOCKED)
        ELSE 'deleted' END;
    is_done boolean := true;
BEGIN
    work := 0;
    IF status = 'cancelled' THEN
        SELECT c.is_done, c.work INTO is_done, work FROM queuety.cancel_some_children(job_id, most) c;
    ELSIF status = 'deleted' THEN
        is_done := NOT queuety.delete_stray_signals(job_id);
        work := CASE WHEN is_done THEN 0 ELSE most END;  -- they may be large
    END IF;
    finding := CASE WHEN status IS NULL THEN 'locked' WHEN is_done THEN 'done'
        WHEN work >= most THEN 'unfinished' ELSE 'locked' END;
END $$;

CREATE OR REPLACE FUNCTION queuety.check_job(job_id bigint, most int, OUT finding text, OUT work int)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    waits jsonb;
    is_ready boolean;
    runs text[];
    run text;
    children record;
BEGIN
    SELECT CASE WHEN j.claim IS NULL THEN j.options -> 'waits' END INTO waits FROM queuety.job j
    WHERE j.id = job_id FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        SELECT c.finding, c.work INTO finding, work FROM queuety.check_absent_job(job_id, most) c;
        RETURN;
    END IF;
    finding := 'done';
    work := coalesce(jsonb_array_length(waits), 0);
    IF waits IS NULL THEN
        RETURN;
    END IF;

    -- A name that is no open wait wakes the job too, since nothing else would.
    SELECT bool_or(s.is_open IS NOT true OR s.has_signal), array_agg(named.name) FILTER (WHERE s.kind = 'run')
    INTO is_ready, runs FROM jsonb_array_elements_text(waits) named (name) LEFT JOIN LATERAL (
        SELECT own.kind, own.finished_at IS NULL AS is_open, own.kind = 'receive'
            AND EXISTS (SELECT FROM queuety.next_signal(job_id, own.signal, own.deadline)) AS has_signal
        FROM queuety.step own WHERE (own.job_id, own.name) = (job_id, named.name) OFFSET 0) s ON true;
    FOREACH run IN ARRAY coalesce(runs, '{}') LOOP
        EXIT WHEN is_ready;
        -- Each run may read a few, or those behind many others would never get their turn.
        children := queuety.children_have_ended(job_id, run, greatest(most - work, 2));
        work := work + children.work;
        is_ready := children.has_ended;
        finding := CASE WHEN children.has_ended IS NULL THEN 'unfinished' ELSE finding END;
    END LOOP;
    finding := CASE WHEN is_ready THEN 'ready' ELSE finding END;
END $$;

-- Makes these suspended jobs due. The caller has locked them.
CREATE OR REPLACE FUNCTION queuety.wake_jobs(job_ids bigint[], at timestamptz) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    limited_ids bigint[];
BEGIN
    WITH woken AS (
        UPDATE queuety.job j SET waiting_for = 0, options = j.options - 'waits',
            available_at = CASE WHEN j.waiting_for = 0 THEN least(j.available_at, at) ELSE at END
        WHERE j.id = ANY (job_ids) RETURNING j.id, j.lane
    )
    SELECT array_agg(w.id) INTO limited_ids FROM woken w WHERE w.lane < 0;
    IF limited_ids IS NOT NULL THEN
        PERFORM queuety.note_arrivals(limited_ids);
    END IF;
END $$;

-- Takes some of the checks that fell due between these times: new ones, or else those that were put off. Returns
-- the jobs that are to be woken, which it leaves locked.
CREATE OR REPLACE FUNCTION queuety.take_some_checks(are_retries boolean, since timestamptz, at timestamptz, work_left int)
RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    due record;
    checked record;
    row_ids tid[];
    ready_ids bigint[];
    locked_ids bigint[];
    tries int[];
BEGIN
    FOR due IN
        SELECT c.job_id, max(c.tries) AS tries, array_agg(c.ctid) AS row_ids FROM (
            SELECT own.ctid, own.* FROM queuety.wake_check own
            WHERE least(own.tries, 1) = are_retries::int AND own.due_at BETWEEN since AND at
            ORDER BY own.due_at LIMIT work_left / 6 FOR UPDATE SKIP LOCKED) c
        GROUP BY c.job_id ORDER BY min(c.due_at)
    LOOP
        checked := queuety.check_job(due.job_id, 1000);
        row_ids := row_ids || due.row_ids;
        IF checked.finding = 'ready' THEN
            ready_ids := ready_ids || due.job_id;
        ELSIF checked.finding = 'unfinished' THEN
            PERFORM queuety.request_wake_checks(ARRAY[due.job_id]);
        ELSIF checked.finding = 'locked' THEN
            locked_ids := locked_ids || due.job_id;
            tries := tries || due.tries + 1;
        END IF;
        work_left := work_left - 10 - checked.work;
        EXIT WHEN work_left <= 0;
    END LOOP;
    IF row_ids IS NOT NULL THEN
        DELETE FROM queuety.wake_check c WHERE c.ctid = ANY (row_ids);
    END IF;
    IF locked_ids IS NOT NULL THEN
        -- If a whole step of retries is still locked, there are probably many more, and they get the longest pauses.
        INSERT INTO queuety.wake_check
        SELECT l.id, queuety.next_try_at(
            l.tries, CASE WHEN are_retries AND work_left <= 0 THEN 10 ELSE 1 END * cardinality(locked_ids)), l.tries
        FROM unnest(locked_ids, tries) AS l (id, tries);
    END IF;
    RETURN ready_ids;
END $$;

-- When the first check since this time is due: among the new ones, and among those that were put off.
CREATE OR REPLACE FUNCTION queuety.first_wake_checks(since timestamptz, OUT new_at timestamptz, OUT retry_at timestamptz)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT (SELECT c.due_at FROM queuety.wake_check c
            WHERE least(c.tries, 1) = 0 AND c.due_at >= since ORDER BY c.due_at LIMIT 1),
        (SELECT c.due_at FROM queuety.wake_check c
         WHERE least(c.tries, 1) = 1 AND c.due_at >= since ORDER BY c.due_at LIMIT 1)
    INTO new_at, retry_at;
END $$;

-- One step of this work, given those two times. Returns the jobs that it has woken, for the caller to claim or
-- announce, and when the next step is due. The two kinds have a budget each, since an open cancellation may hold
-- a great many jobs, and their checks must not hold up new ones.
CREATE OR REPLACE FUNCTION queuety.take_wake_checks(
    new_at timestamptz, retry_at timestamptz, at timestamptz, OUT ready_ids bigint[], OUT due_at timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    next record;
BEGIN
    due_at := least(new_at, retry_at);
    IF due_at <= at THEN
        ready_ids := CASE WHEN new_at <= at THEN queuety.take_some_checks(false, new_at, at, 3000) END
            || CASE WHEN retry_at <= at THEN queuety.take_some_checks(true, retry_at, at, 1000) END;
        IF ready_ids IS NOT NULL THEN
            PERFORM queuety.wake_jobs(ready_ids, at);
        END IF;
        next := queuety.first_wake_checks(due_at);
        due_at := least(next.new_at, next.retry_at);
    END IF;
END $$;

-- An exchange's step, just before its claim. It keeps a bookmark as claims do (claim/bookmarks.sql), so a check
-- that commits behind that is taken when it expires.
CREATE OR REPLACE FUNCTION queuety.wake_waiting_jobs(
    INOUT cursor jsonb, at timestamptz, OUT ready_ids bigint[], OUT due_at timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    key CONSTANT text := 'wake checks';
    mark CONSTANT jsonb := queuety.valid_bookmark(cursor, key, at);
    began CONSTANT timestamptz := clock_timestamp();
    first CONSTANT record := queuety.first_wake_checks(coalesce((mark #>> '{}')::timestamptz, '-infinity'));
    taken record;
BEGIN
    cursor := queuety.move_bookmark(
        cursor, key, to_jsonb(least(first.new_at, first.retry_at, at - interval '100 ms')), mark, began, '5 ms');
    taken := queuety.take_wake_checks(first.new_at, first.retry_at, at);
    ready_ids := taken.ready_ids;
    due_at := least(taken.due_at,
        CASE WHEN mark IS NOT NULL THEN (cursor -> 'bookmarks' -> key ->> 'until')::timestamptz END);
END $$;

-- For maintain(), since only the exchanges of workers that run jobs with steps take checks. Returns whether it
-- should go on soon, because none of those is keeping up.
CREATE OR REPLACE FUNCTION queuety.sweep_wake_checks() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    first CONSTANT record := queuety.first_wake_checks('-infinity');
    taken CONSTANT record := queuety.take_wake_checks(first.new_at, first.retry_at, clock_timestamp());
BEGIN
    PERFORM queuety.announce_jobs(taken.ready_ids);
    RETURN taken.due_at <= clock_timestamp() - interval '1 s';
END $$;
