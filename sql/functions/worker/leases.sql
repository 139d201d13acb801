-- Workers' leases. A worker process shows that it is alive by renewing one row, however many jobs
-- it holds.

-- `queues` are in the order to serve them, or NULL for all. A handler that nobody has published is
-- published with its declared settings, or else none.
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
    PERFORM queuety.refuse(queuety.name_problem('handler', handler)) FROM unnest(handlers) handler;
    PERFORM queuety.publish_missing_handlers(handlers);
    -- If the sequence was set back, this moves it past the workers that have a row.
    PERFORM setval('queuety.worker_id_seq', max(w.id) + 1000) FROM queuety.worker w
    HAVING max(w.id) > coalesce(pg_sequence_last_value('queuety.worker_id_seq'), 0);
    PERFORM queuety.forget_step_workers();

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

-- Makes the calls of one worker run one at a time. A call whose connection was lost may still be
-- running, and must have ended before the next call looks at which jobs the worker holds.
--
-- The installer takes the same locks, to keep claims out while it replaces their types. So a caller
-- must take this one before it touches any table.
CREATE OR REPLACE FUNCTION queuety.lock_worker(worker_id bigint) RETURNS queuety.worker
LANGUAGE plpgsql AS $$
DECLARE
    worker queuety.worker;
BEGIN
    PERFORM queuety.require_read_committed();
    PERFORM pg_advisory_xact_lock(queuety.limit_lock_key('worker', worker_id::text));
    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN  -- as when drain() works in a test's transaction
        PERFORM queuety.apply_replacements();
    END IF;
    SELECT * INTO worker FROM queuety.worker w WHERE w.id = worker_id AND NOT w.is_lost;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'worker % was silent for too long, and its jobs were recovered', worker_id
            USING ERRCODE = 'QP003';
    END IF;
    RETURN worker;
END $$;

-- The live workers of a queue that have this handler, or any if it is NULL.
CREATE OR REPLACE FUNCTION queuety.serving_workers(queue_name text, handler text) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT w.id FROM queuety.worker w
    WHERE NOT w.is_lost AND w.seen_at + w.stale_timeout > clock_timestamp()
        AND (w.queues IS NULL OR queue_name = ANY (w.queues))
        AND (handler IS NULL OR handler = ANY (w.handlers))
$$;

CREATE OR REPLACE FUNCTION queuety.is_served(queue_name text, handler text = NULL) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.serving_workers(queue_name, handler));
END $$;

-- Renews these workers' leases, recovers the jobs of workers whose leases have run out, and cancels some expired
-- jobs. Returns {"lost": those of these workers that were taken for dead, "recovered": a count of jobs}.
CREATE OR REPLACE FUNCTION queuety.heartbeat(worker_ids bigint[], reachable_for interval = NULL)
RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    recovered bigint := 0;
BEGIN
    -- This comes first, so that no exchange waits for its worker's row meanwhile.
    BEGIN
        PERFORM queuety.expire_with_descendants();
    EXCEPTION WHEN lock_not_available THEN
        NULL;  -- as below
    END;
    -- A locked row is skipped, so that one worker's slow call does not cost the others their leases.
    -- That worker is safe too: its call holds the advisory lock that recovery needs.
    UPDATE queuety.worker w SET seen_at = clock_timestamp() WHERE w.id = ANY (ARRAY(
        SELECT mine.id FROM queuety.worker mine WHERE mine.id = ANY (worker_ids)
        FOR NO KEY UPDATE SKIP LOCKED));
    PERFORM queuety.renew_session_publication(worker_ids);
    BEGIN
        recovered := queuety.recover_some(reachable_for, 500);
        PERFORM queuety.sweep_lock_waiters();
    EXCEPTION WHEN lock_not_available THEN
        recovered := 0;  -- someone has locked a whole table, and the leases are renewed all the same
    END;
    RETURN json_build_object('recovered', recovered, 'lost', ARRAY(
        SELECT unnest(worker_ids) EXCEPT SELECT w.id FROM queuety.worker w WHERE NOT w.is_lost));
END $$;
