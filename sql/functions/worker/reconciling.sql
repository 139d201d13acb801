-- Comparing the jobs that a worker believes it holds with those that it does. They differ after a lost
-- reply, a cancellation or a failover.

-- What the worker has yet to report on: its jobs, and those that it completed before their result.
CREATE OR REPLACE FUNCTION queuety.claims_of(holder bigint)
RETURNS TABLE (id bigint, claim bigint, verdict text)
LANGUAGE sql STABLE AS $$
    SELECT j.id, j.claim, j.verdict FROM queuety.job j WHERE j.worker_id = holder
    UNION ALL
    SELECT m.job_id, m.claim, NULL FROM queuety.missing_result m WHERE m.awaited_from = holder
$$;

-- `held` and `tokens` are parallel. Claims that are not among them are handed back. Returns
-- {"stop": the [id, token] of each claim to stop, "is_complete": false if it must be called again}.
--
-- A promoted standby may have given this worker's id to another, so the name has to match too.
CREATE OR REPLACE FUNCTION queuety.reconcile_claims(
    worker_id bigint, name text, held bigint[], tokens bigint[]
) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    unheard_of bigint[];
    reports jsonb;
    deferred bigint[] := '{}';
BEGIN
    IF worker.name <> name THEN
        RAISE EXCEPTION 'the database no longer knows this process as worker %', worker_id
            USING ERRCODE = 'QP003';
    END IF;
    unheard_of := ARRAY(SELECT c.id FROM (
        SELECT c.id, c.claim FROM queuety.claims_of(worker.id) c EXCEPT SELECT * FROM unnest(held, tokens)) c);
    IF unheard_of <> '{}' THEN
        PERFORM queuety.put_back_all(worker.id, unheard_of, false);
        -- That leaves those that are locked, cancelled or completed.
        SELECT coalesce(jsonb_agg(jsonb_build_object('id', c.id, 'claim', c.claim, 'outcome', 'released')), '[]')
        INTO reports FROM queuety.claims_of(worker.id) c WHERE c.id = ANY (unheard_of);
        deferred := (queuety.finish('{}', '{}', '{}', NULL, reports, worker.backoff)).deferred;
    END IF;
    RETURN json_build_object('is_complete', deferred = '{}', 'stop', ARRAY(
        SELECT json_build_array(c.id, c.claim) FROM (
            SELECT * FROM unnest(held, tokens)
            EXCEPT SELECT c.id, c.claim FROM queuety.claims_of(worker.id) c
            WHERE c.verdict IS DISTINCT FROM 'cancelled') c (id, claim)
        -- A handler that has committed its job's result may run on.
        WHERE (SELECT h.claim = c.claim AND h.result IS NOT NULL FROM queuety.history h WHERE h.id = c.id)
            IS NOT true));
END $$;

-- The same, by id alone. It returns only the jobs that were cancelled.
CREATE OR REPLACE FUNCTION queuety.reconcile(worker_id bigint, held bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    known record;
BEGIN
    SELECT array_agg(c.id) AS ids, array_agg(c.claim) AS tokens,
        array_agg(c.id) FILTER (WHERE c.verdict = 'cancelled') AS cancelled
    INTO known FROM queuety.claims_of(worker.id) c WHERE c.id IN (SELECT unnest(held));
    PERFORM queuety.reconcile_claims(worker.id, worker.name, known.ids, known.tokens);
    RETURN coalesce(known.cancelled, '{}');
END $$;

-- For a supervisor whose worker is frozen, and so cannot hear of a cancellation itself.
CREATE OR REPLACE FUNCTION queuety.any_cancelled(job_ids bigint[]) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM queuety.job j WHERE j.id = ANY (job_ids) AND j.verdict = 'cancelled')
$$;
