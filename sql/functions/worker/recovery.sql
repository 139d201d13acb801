-- Taking back the jobs of a worker whose process has ended, or whose lease has run out.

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
    ELSE  -- some of its jobs are locked, so a later recover() must come back for them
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

-- Recovers the jobs of workers whose leases have run out. After an outage or a restart, workers get a
-- whole lease to show that they are alive. reachable_for says how long ago the caller's outage ended.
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
        ELSE  -- our snapshot may not show its last claims, so the next heartbeat takes them back
            UPDATE queuety.worker w SET is_lost = true WHERE w.id = worker.id;
        END IF;
    END LOOP;
    RETURN recovered;
END $$;
