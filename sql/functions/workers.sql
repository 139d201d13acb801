-- Workers' leases. Liveness is one row for each worker process, not a write for each job.

-- queues: in the order to serve them, or NULL for all. Handlers that nobody has published get
-- empty settings.
CREATE OR REPLACE FUNCTION queuety.register_worker(
    name text, queues text[], handlers text[], concurrency int,
    stale_timeout interval = '15 s', backoff jsonb = '"exponential"'
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    worker_id bigint;
BEGIN
    PERFORM queuety.refuse(queuety.options_problem(jsonb_build_object('backoff', backoff)));
    PERFORM queuety.refuse(queuety.name_problem('queue', queue)) FROM unnest(queues) queue;
    PERFORM queuety.publish(jsonb_object_agg(handler, '{}'::jsonb)) FROM unnest(handlers) handler
    WHERE NOT EXISTS (SELECT FROM queuety.handler h WHERE h.name = handler) HAVING count(*) > 0;

    INSERT INTO queuety.worker AS w
        (name, queues, handlers, concurrency, backoff, stale_timeout, started_at, seen_at)
    VALUES (name,
        (SELECT array_agg(q.queue ORDER BY q.position)
         FROM unnest(queues) WITH ORDINALITY AS q (queue, position)
         WHERE q.position = array_position(queues, q.queue)),
        handlers, concurrency, backoff, stale_timeout, clock_timestamp(), clock_timestamp())
    RETURNING w.id INTO worker_id;
    RETURN worker_id;
END $$;

-- Calls on behalf of one worker take turns, so a call whose connection was lost has ended before
-- the next one looks at what the worker holds.
CREATE OR REPLACE FUNCTION queuety.lock_worker(worker_id bigint) RETURNS queuety.worker
LANGUAGE plpgsql AS $$
DECLARE
    worker queuety.worker;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM queuety.refuse('a worker''s calls need READ COMMITTED, to see what it waited for');
    END IF;
    PERFORM pg_advisory_xact_lock(queuety.limit_lock_key('worker', worker_id::text));
    SELECT * INTO worker FROM queuety.worker w WHERE w.id = worker_id AND NOT w.is_lost;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'worker % was silent for too long, and its jobs were recovered', worker_id
            USING ERRCODE = 'QP003';
    END IF;
    RETURN worker;
END $$;

CREATE OR REPLACE FUNCTION queuety.is_served(queue_name text, handler text = NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM queuety.worker w
        WHERE NOT w.is_lost AND w.seen_at + w.stale_timeout > clock_timestamp()
            AND (w.queues IS NULL OR queue_name = ANY (w.queues))
            AND (handler IS NULL OR handler = ANY (w.handlers)));
END $$;

-- Compares what a worker believes it holds with the truth. Claims that it never heard of, because
-- a reply was lost, are handed back. Returns the jobs that it should stop.
CREATE OR REPLACE FUNCTION queuety.reconcile(worker_id bigint, held bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    unheard_of jsonb;
    cancelled bigint[];
BEGIN
    SELECT jsonb_agg(jsonb_build_object('id', j.id, 'claim', j.claim, 'outcome', 'released'))
            FILTER (WHERE j.id NOT IN (SELECT unnest(held))),
        array_agg(j.id) FILTER (WHERE j.verdict = 'cancelled')
    INTO unheard_of, cancelled
    FROM queuety.job j WHERE j.worker_id = worker.id;
    PERFORM queuety.finish('{}', '{}', '{}', NULL, unheard_of, worker.backoff)
    WHERE unheard_of IS NOT NULL;
    RETURN coalesce(cancelled, '{}');
END $$;

-- Takes back a worker's jobs and forgets it. Returns how many jobs.
--
-- suspects: the jobs that were running when it died, or NULL if nobody knows. The others get their
-- attempt back. So does a suspect that may not have started, and one that would be buried for a
-- crash that another may have caused; `losses` makes the next worker run that one alone.
CREATE OR REPLACE FUNCTION queuety.take_back(
    worker queuety.worker, suspects bigint[], overdue bigint[], cause text
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    held CONSTANT bigint[] := ARRAY(SELECT j.id FROM queuety.job j WHERE j.worker_id = worker.id);
    all_started CONSTANT boolean := suspects IS NOT NULL OR cardinality(held) <= worker.concurrency;
    reports jsonb;
    deferred bigint[];
BEGIN
    suspects := coalesce(suspects, held);
    SELECT jsonb_agg(jsonb_build_object(
        'id', j.id, 'claim', j.claim,
        'outcome', CASE
            WHEN j.id = ANY (overdue) THEN 'failed'
            WHEN j.id <> ALL (suspects) THEN 'released'
            WHEN cardinality(suspects) = 1 OR (all_started AND NOT queuety.is_last_attempt(j))
                THEN 'lost'
            ELSE 'suspected' END,
        'error', jsonb_build_object(
            'type', CASE WHEN j.id = ANY (overdue) THEN 'JobTimeout' ELSE 'WorkerLost' END,
            'message', CASE WHEN j.id = ANY (overdue)
                THEN 'the job ran past its time limit, so its process was killed'
                ELSE format('worker %s %s', worker.name, cause) END)))
    INTO reports FROM queuety.job j WHERE j.id = ANY (held);

    deferred := (queuety.finish('{}', '{}', '{}', NULL, coalesce(reports, '[]'), worker.backoff)).deferred;
    IF deferred = '{}' THEN
        DELETE FROM queuety.worker w WHERE w.id = worker.id;
    ELSE  -- recovery comes back for the rest
        UPDATE queuety.worker w SET is_lost = true, asleep_since = NULL WHERE w.id = worker.id;
    END IF;
    -- A budget may have been reserved for a job that only this worker could run.
    PERFORM queuety.announce_room() FROM queuety.budget b WHERE b.reserved_for IS NOT NULL;
    RETURN cardinality(held) - cardinality(deferred);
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

-- reachable_for: how long the database has been within reach, if it lately was not. Workers get a
-- whole lease after an outage or a restart to show that they live.
CREATE OR REPLACE FUNCTION queuety.recover(reachable_for interval = NULL) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    listening_since CONSTANT timestamptz :=
        greatest(pg_postmaster_start_time(), clock_timestamp() - reachable_for);
    worker queuety.worker;
    recovered bigint := 0;
BEGIN
    FOR worker IN
        SELECT * FROM queuety.worker w
        WHERE w.is_lost OR greatest(w.seen_at, listening_since) + w.stale_timeout < clock_timestamp()
        ORDER BY w.id FOR UPDATE SKIP LOCKED
    LOOP
        CONTINUE WHEN NOT queuety.try_lock_limit('worker', worker.id::text);
        IF current_setting('transaction_isolation') = 'read committed' THEN
            recovered := recovered + queuety.take_back(worker, NULL, '{}', 'went silent');
        ELSE  -- the snapshot may lack its last claims, so leave it to the next heartbeat
            UPDATE queuety.worker w SET is_lost = true WHERE w.id = worker.id;
        END IF;
    END LOOP;
    RETURN recovered;
END $$;

-- Renews these workers' leases and recovers others' jobs. Returns {"lost": ids, "recovered": n}.
CREATE OR REPLACE FUNCTION queuety.heartbeat(worker_ids bigint[], reachable_for interval = NULL)
RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    recovered bigint;
BEGIN
    -- One worker's stuck call must not cost its siblings their leases. If a call holds the row, it
    -- also holds the lock without which the worker cannot be recovered.
    UPDATE queuety.worker w SET seen_at = clock_timestamp() WHERE w.id = ANY (ARRAY(
        SELECT mine.id FROM queuety.worker mine WHERE mine.id = ANY (worker_ids)
        FOR NO KEY UPDATE SKIP LOCKED));
    recovered := queuety.recover(reachable_for);
    PERFORM queuety.wake_lock_waiters(ARRAY(SELECT DISTINCT w.key FROM queuety.lock_waiter w));
    RETURN json_build_object('recovered', recovered, 'lost', ARRAY(
        SELECT unnest(worker_ids) EXCEPT SELECT w.id FROM queuety.worker w WHERE NOT w.is_lost));
END $$;

-- For a supervisor whose worker is frozen, and so cannot hear of a cancellation itself.
CREATE OR REPLACE FUNCTION queuety.any_cancelled(job_ids bigint[]) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM queuety.job j WHERE j.id = ANY (job_ids) AND j.verdict = 'cancelled')
$$;
