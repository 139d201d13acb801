-- Taking back the jobs of a worker whose process has ended, or whose lease has run out.

-- Makes a worker's jobs pending again, without the cost of a report on each, since it may hold thousands.
-- With a `crash` to record they lose their attempt, and otherwise it is refunded. It skips jobs that are
-- locked or were told to stop.
CREATE OR REPLACE FUNCTION queuety.put_back_all(
    holder bigint, job_ids bigint[], are_suspects boolean, crash text = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[];
    losses int[];
BEGIN
    WITH locked AS MATERIALIZED (
        SELECT j.ctid, j.id, j.attempts, j.losses FROM queuety.job j
        WHERE j.id = ANY (job_ids) AND j.worker_id + 0 = holder AND j.verdict IS NULL
        FOR UPDATE SKIP LOCKED
    ), recorded AS (
        INSERT INTO queuety.failure
        SELECT l.id, clock_timestamp(), l.attempts, 'WorkerLost', crash, '' FROM locked l WHERE crash IS NOT NULL
    )
    SELECT array_agg(l.ctid), array_agg(l.losses + are_suspects::int) INTO row_ids, losses FROM locked l;
    IF row_ids IS NOT NULL THEN
        PERFORM queuety.put_back_jobs(row_ids, NULL, array_fill(crash IS NULL, ARRAY[cardinality(row_ids)]),
            losses, array_fill('WorkerLost: ' || crash, ARRAY[cardinality(row_ids)]), NULL);
    END IF;
END $$;

-- Takes back a worker's jobs and deletes its row. Returns how many jobs there were.
--
-- `suspects` are the jobs that were running when its process died, or NULL if nobody knows which were.
-- `overdue` are those that it was killed for. Any other job gets its attempt back.
--
-- A suspect loses its attempt, with two exceptions: when it may never have started, and when it would
-- be buried for a crash that another suspect may have caused. Unless it was overdue, a suspect's
-- `losses` goes up, which tells the next worker to run it apart from the others.
CREATE OR REPLACE FUNCTION queuety.take_back(
    worker queuety.worker, suspects bigint[], overdue bigint[], cause text
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    held CONSTANT bigint[] := ARRAY(SELECT j.id FROM queuety.job j WHERE j.worker_id = worker.id);
    -- A call that has to leave jobs behind sets the concurrency to 0. How many it left says nothing
    -- of how many were running.
    is_first_call CONSTANT boolean := worker.concurrency > 0;
    all_started CONSTANT boolean :=
        suspects IS NOT NULL OR (is_first_call AND cardinality(held) <= worker.concurrency);
    was_alone CONSTANT boolean := is_first_call AND cardinality(coalesce(suspects, held)) = 1;
    crash CONSTANT text := left(format('worker %s %s', worker.name, cause), 10000);
    reports jsonb;
    cancelled bigint[];
    reported bigint[];  -- their worker has said that they are overdue, and has logged what follows from that
    buried bigint[];
    left_behind bigint[];
BEGIN
    suspects := ARRAY(SELECT unnest(coalesce(suspects, held)) EXCEPT SELECT unnest(overdue));
    PERFORM queuety.put_back_all(
        worker.id, ARRAY(SELECT unnest(held) EXCEPT SELECT unnest(suspects || overdue)), false);
    IF NOT was_alone THEN
        PERFORM queuety.put_back_all(worker.id, ARRAY(
            SELECT j.id FROM queuety.job j WHERE j.id = ANY (suspects) AND NOT queuety.is_last_attempt(j)
        ), true, crash) WHERE all_started;
        PERFORM queuety.put_back_all(worker.id, suspects, true);
    END IF;

    -- The others are few as a rule, and each needs a decision of its own.
    SELECT jsonb_agg(jsonb_build_object(
        'id', c.id, 'claim', c.claim,
        'outcome', CASE
            WHEN c.id = ANY (overdue) THEN 'failed'
            WHEN c.id <> ALL (suspects) THEN 'released'
            WHEN was_alone THEN 'lost' ELSE 'suspected' END,
        'error', CASE WHEN c.id = ANY (overdue)
            THEN jsonb_build_object('type', 'JobTimeout',
                'message', 'the job ran past its time limit, so its process was killed')
            ELSE jsonb_build_object('type', 'WorkerLost', 'message', crash) END)),
        array_agg(c.id) FILTER (WHERE c.verdict = 'cancelled'), array_agg(c.id) FILTER (WHERE c.verdict = 'overdue')
    INTO reports, cancelled, reported FROM (
        SELECT * FROM queuety.claims_of(worker.id) c
        -- Locked jobs come last, so that they cannot crowd out the others.
        ORDER BY c.id <> ALL (overdue), c.id = ANY (held) AND (
            SELECT true FROM queuety.job j WHERE j.id = c.id FOR UPDATE SKIP LOCKED) IS NULL
        LIMIT 200) c;

    buried := (queuety.finish('{}', '{}', '{}', NULL, coalesce(reports, '[]'), worker.backoff)).buried;
    PERFORM queuety.warn_of_burials(ARRAY(SELECT unnest(buried) EXCEPT SELECT unnest(reported)));
    PERFORM queuety.cancel_step(cancelled) WHERE cancelled IS NOT NULL;

    left_behind := ARRAY(SELECT c.id FROM queuety.claims_of(worker.id) c);
    IF left_behind = '{}' THEN
        DELETE FROM queuety.worker w WHERE w.id = worker.id;
    ELSE  -- a later heartbeat comes back for them
        UPDATE queuety.worker w SET is_lost = true, asleep_since = NULL, concurrency = 0 WHERE w.id = worker.id;
    END IF;
    -- A limit may have been reserved for a job that only this worker could run.
    PERFORM queuety.announce_room() FROM queuety.reservation r ORDER BY r.job_id DESC LIMIT 1;
    RETURN cardinality(ARRAY(SELECT unnest(held) EXCEPT SELECT unnest(left_behind)));
END $$;

-- For a worker whose process has ended, cleanly or not.
CREATE OR REPLACE FUNCTION queuety.retire_worker(
    worker_id bigint, suspects bigint[] = '{}', overdue bigint[] = '{}', cause text = 'ended'
) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(queuety.limit_lock_key('worker', worker_id::text));
    RETURN coalesce((
        SELECT queuety.take_back(w, suspects, overdue, cause) FROM queuety.worker w
        WHERE w.id = worker_id), 0);
END $$;

-- After an outage or a restart, everyone gets a whole lease to show that they are alive. reachable_for
-- says how long ago the caller's outage ended.
CREATE OR REPLACE FUNCTION queuety.has_run_out(seen_at timestamptz, lease interval, reachable_for interval)
RETURNS boolean
LANGUAGE sql AS $$
    SELECT greatest(seen_at, pg_postmaster_start_time(), clock_timestamp() - reachable_for) + lease
        < clock_timestamp()
$$;

-- Locks a worker whose lease has run out. If it cannot, it returns NULL and keeps no lock, since the
-- worker may be alive and this may be a user's long transaction.
CREATE OR REPLACE FUNCTION queuety.lock_silent_worker(worker_id bigint, reachable_for interval)
RETURNS queuety.worker
LANGUAGE plpgsql AS $$
DECLARE
    worker queuety.worker;
BEGIN
    SELECT * INTO worker FROM queuety.worker w
    WHERE w.id = worker_id AND (w.is_lost OR queuety.has_run_out(w.seen_at, w.stale_timeout, reachable_for))
    FOR UPDATE SKIP LOCKED;
    IF NOT (FOUND AND queuety.try_lock_limit('worker', worker_id::text)) THEN
        RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back releases the locks
    END IF;
    RETURN worker;
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    RETURN NULL;
END $$;

-- Recovers the jobs of workers whose leases have run out, and stops once it has done as much work
-- as for `most` jobs.
CREATE OR REPLACE FUNCTION queuety.recover_some(reachable_for interval, most bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    silent_id bigint;
    worker queuety.worker;
    recovered bigint := 0;
    visited int := 0;
BEGIN
    FOR silent_id IN
        SELECT w.id FROM queuety.worker w
        WHERE w.is_lost OR queuety.has_run_out(w.seen_at, w.stale_timeout, reachable_for)
        ORDER BY w.is_lost, random()  -- so that workers whose jobs stay locked do not crowd out others
    LOOP
        EXIT WHEN recovered + 25 * visited >= most;
        worker := queuety.lock_silent_worker(silent_id, reachable_for);
        CONTINUE WHEN worker.id IS NULL;
        visited := visited + 1;
        IF current_setting('transaction_isolation') = 'read committed' THEN
            recovered := recovered + queuety.take_back(worker, NULL, '{}', 'went silent');
        ELSE  -- our snapshot may not show its last claims, so the next heartbeat takes them back
            UPDATE queuety.worker w SET is_lost = true WHERE w.id = worker.id;
        END IF;
    END LOOP;
    RETURN recovered;
END $$;

CREATE OR REPLACE FUNCTION queuety.recover(reachable_for interval = NULL) RETURNS bigint
LANGUAGE sql AS $$
    SELECT queuety.recover_some(reachable_for, NULL)
$$;

CREATE OR REPLACE FUNCTION queuety.must_run_alone(claimed queuety.job) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT claimed.losses > 0
        AND (claimed.losses > 1 OR claimed.attempts >= claimed.max_attempts OR claimed.options ? 'retried')
$$;

-- Moves one suspect that must run alone from the worker that claimed it to this one, which runs
-- nothing else. The job keeps its place in every limit. Returns {"claim", "jobs"}, as `exchange` does.
CREATE OR REPLACE FUNCTION queuety.adopt_suspect(worker_id bigint, from_worker_id bigint) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    round queuety.claim_round := queuety.begin_round(worker.handlers, 1, 1, NULL);
    token CONSTANT bigint := queuety.new_token();
BEGIN
    -- A suspect whose deadline has passed while it waited is handed back, and expires.
    PERFORM queuety.put_back_all(from_worker_id, ARRAY(
        SELECT s.id FROM queuety.job s
        WHERE s.worker_id = from_worker_id AND queuety.must_run_alone(s) AND queuety.deadline_in(s.options) <= round.at
    ), false);
    -- claim_picked counts the attempt again.
    UPDATE queuety.job j SET attempts = j.attempts - 1 WHERE j.ctid = (
        SELECT s.ctid FROM queuety.job s
        WHERE s.worker_id = from_worker_id AND s.verdict IS NULL AND s.handler = ANY (worker.handlers)
            AND (NOT queuety.has_steps(s.options) OR queuety.supports_steps(worker.id))
            AND queuety.must_run_alone(s) AND (queuety.deadline_in(s.options) <= round.at) IS NOT true
        LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING ARRAY[(j.available_at, j.id, j.ctid, j.payload_bytes)::queuety.lane_entry] INTO round.picked;
    PERFORM queuety.announce_stop(from_worker_id);
    RETURN (SELECT json_build_object('claim', token, 'jobs', c.jobs, 'created_at', c.created_at)
        FROM queuety.claim_picked(round, worker, token) c);
END $$;
