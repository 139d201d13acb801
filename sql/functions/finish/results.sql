-- Results that are late, or that are not what their handler returned.
--
-- A job that completes in its handler's own transaction has no result yet. Until its worker reports
-- one, a row in queuety.missing_result holds back its children, its batch and whoever waits for it.
--
-- That table also records a result's `loss`: 'dropped' if it was too large to store, 'changed' if it
-- is stored as text, and 'interrupted' if the handler did not return after its commit.

-- Completes a job as the last step of its handler's own transaction.
CREATE OR REPLACE FUNCTION queuety.complete(job_id bigint, claim bigint, microseconds bigint = NULL)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    row_id tid;
BEGIN
    -- A client that freezes before its COMMIT must not keep the job from being recovered.
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    row_id := queuety.lock_claimed(job_id, claim);
    PERFORM queuety.free_reused_ids(ARRAY[job_id]);
    PERFORM queuety.archive(ARRAY[row_id], NULL, ARRAY[microseconds]);
END $$;

-- As `complete`, for a worker that will go on to report how the handler ended.
CREATE OR REPLACE FUNCTION queuety.complete_before_result(
    job_id bigint, claim bigint, microseconds bigint = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
    INSERT INTO queuety.missing_result (job_id, claim, awaited_from)
    SELECT j.id, j.claim, j.worker_id FROM queuety.job j WHERE j.id = job_id AND j.claim = claim;
    PERFORM queuety.complete(job_id, claim, microseconds);
END $$;

-- Records the "loss" and "reason" in the report of a completed job, if it has them.
CREATE OR REPLACE FUNCTION queuety.record_loss(report jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.missing_result (job_id, claim, loss, reason)
    SELECT (report -> 'id')::bigint, (report -> 'claim')::bigint, report ->> 'loss',
        left(report ->> 'reason', 1000)
    WHERE report ->> 'loss' IS NOT NULL
    ON CONFLICT DO NOTHING;
END $$;

-- Applies the last report on a job that has left queuety.job. That changes nothing unless this very
-- attempt completed it. Returns false if a row is locked, and the report has to be sent again.
CREATE OR REPLACE FUNCTION queuety.apply_late_report(report jsonb, results jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job CONSTANT bigint := (report -> 'id')::bigint;
    token CONSTANT bigint := (report -> 'claim')::bigint;
    has_returned CONSTANT boolean := report ->> 'outcome' = 'completed';
    ended record;
    was_awaited boolean;
BEGIN
    SELECT h.batch_id, m.job_id IS NOT NULL AS has_note, m.awaited_from IS NOT NULL AS is_awaited INTO ended
    FROM queuety.history h LEFT JOIN queuety.missing_result m ON (m.job_id, m.claim) = (job, token)
    WHERE h.id = job AND h.claim = token AND h.status || '' = 'completed';
    IF NOT FOUND OR NOT (has_returned OR ended.is_awaited) THEN
        RETURN true;
    END IF;

    IF ended.has_note THEN
        SELECT m.awaited_from IS NOT NULL INTO was_awaited FROM queuety.missing_result m
        WHERE (m.job_id, m.claim) = (job, token) FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;
    IF has_returned AND results ? job::text THEN
        UPDATE queuety.history h SET result = results -> job::text WHERE h.ctid = (
            SELECT own.ctid FROM queuety.history own WHERE own.id = job FOR NO KEY UPDATE SKIP LOCKED);
        IF NOT FOUND THEN
            RETURN false;
        END IF;
    END IF;

    DELETE FROM queuety.missing_result m WHERE (m.job_id, m.claim) = (job, token);
    PERFORM queuety.record_loss(CASE WHEN has_returned THEN report ELSE report || jsonb_build_object(
        'loss', 'interrupted', 'reason', 'its handler did not return after its transaction had committed')
        END);
    -- One call may bring hundreds of these reports, so what follows from them is left as deferred work.
    IF was_awaited THEN
        INSERT INTO queuety.edge_range SELECT r.* FROM queuety.all_edges_of(job) r
        WHERE (SELECT true FROM queuety.dependency d WHERE d.parent_id = job LIMIT 1);
        IF FOUND THEN
            PERFORM queuety.announce(NULL);
        END IF;
        PERFORM queuety.count_later((ended.batch_id, 1, 0, 0, 0, NULL)) WHERE ended.batch_id IS NOT NULL;
    END IF;
    RETURN true;
END $$;
