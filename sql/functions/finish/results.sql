-- Results that are late, or that are not what their handler returned.
--
-- A job that completes in its handler's own transaction may have no result yet. Until its worker reports
-- one, a row in queuety.missing_result holds back its children, its batch, its parent and whoever waits for it.
--
-- That table also records a result's `loss`: 'dropped' if it was too large to store, 'changed' if it
-- is stored as text, and 'interrupted' if the handler did not return after its commit.

-- Completes a job as the last step of its handler's own transaction. It does for one job what `archive`
-- does for a set, whose plan would cost more to set up than all of these statements take to run.
CREATE OR REPLACE FUNCTION queuety.complete_alone(
    job_id bigint, claim bigint, microseconds bigint, awaits_result boolean
) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    job queuety.job;
    row_id tid;
    ignored text;  -- an assignment makes a call without the cost of a query, which PERFORM has
BEGIN
    -- A client that freezes before its COMMIT must not keep the job from being recovered.
    ignored := set_config('idle_in_transaction_session_timeout', '10s', true);
    DELETE FROM queuety.job j WHERE j.id = job_id AND j.claim = claim AND j.verdict IS NULL
        AND NOT EXISTS (SELECT FROM queuety.history h WHERE h.id = job_id)
    RETURNING * INTO job;
    IF NOT FOUND THEN  -- the claim is lost, or else a finished job has the same id
        row_id := queuety.lock_claimed(job_id, claim);
        PERFORM queuety.free_reused_ids(ARRAY[job_id]);
        DELETE FROM queuety.job j WHERE j.ctid = row_id RETURNING * INTO job;
    END IF;

    IF awaits_result THEN
        INSERT INTO queuety.missing_result VALUES (job_id, claim, job.worker_id);
    END IF;
    INSERT INTO queuety.history VALUES (
        job_id, job.available_at, job.created_at, job.started_at, clock_timestamp(), claim, job.batch_id,
        microseconds, job.priority, job.attempts, job.max_attempts, 'completed', job.queue, job.handler,
        job.payload, job.options, job.unique_key, job.last_error, NULL, job.progress);
    ignored := queuety.free_places(array_remove(ARRAY[job.held_group], NULL), ARRAY[job.queue]);
    IF job.options ? 'order_key' THEN
        PERFORM queuety.leave_lines(ARRAY[job_id]);
    END IF;
    IF job.options ? 'expires_at' THEN
        PERFORM queuety.forget_deadlines(ARRAY[job_id]);
    END IF;
    IF job.options ? 'parent_id' AND NOT awaits_result THEN
        PERFORM queuety.request_wake_checks(ARRAY[(job.options -> 'parent_id')::bigint]);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.complete(job_id bigint, claim bigint, microseconds bigint = NULL)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.complete_alone(job_id, claim, microseconds, false);
END $$;

-- As `complete`, for a worker that will go on to report how the handler ended.
CREATE OR REPLACE FUNCTION queuety.complete_before_result(
    job_id bigint, claim bigint, microseconds bigint = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    ignored := queuety.complete_alone(job_id, claim, microseconds, true);
END $$;

-- As `complete`, with the job's result, so that nobody need wait for the handler to return. `loss` and
-- `reason` are as in a report. A result that is reported later changes nothing.
CREATE OR REPLACE FUNCTION queuety.complete_with_result(
    job_id bigint, claim bigint, result jsonb, microseconds bigint = NULL, loss text = NULL, reason text = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
BEGIN
    IF loss NOT IN ('dropped', 'changed') THEN
        PERFORM queuety.refuse(format('loss must be dropped or changed, got %L', left(loss, 60)));
    END IF;
    PERFORM queuety.complete_alone(job_id, claim, microseconds, false);
    -- A JSON null shows that there is a result.
    UPDATE queuety.history h SET result = coalesce(result, 'null') WHERE h.id = job_id;
    IF loss IS NOT NULL THEN
        PERFORM queuety.record_losses(
            ARRAY[jsonb_build_object('id', job_id, 'claim', claim, 'loss', loss, 'reason', reason)]);
    END IF;
END $$;

-- Records the "loss" and "reason" in those reports of completed jobs that have them.
CREATE OR REPLACE FUNCTION queuety.record_losses(reports jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.missing_result (job_id, claim, loss, reason)
    SELECT (report -> 'id')::bigint, (report -> 'claim')::bigint, report ->> 'loss',
        left(report ->> 'reason', 1000)
    FROM unnest(reports) report WHERE report ->> 'loss' IS NOT NULL
    ON CONFLICT DO NOTHING;
END $$;

-- A worker of version 0.1 reports no loss. In place of a result of over 1 MiB it stores a string: the first
-- and the last 4,970 characters of its JSON, with a note between them. Returns the reason if this is one.
CREATE OR REPLACE FUNCTION queuety.why_cut(result jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN pg_column_size(result) > 50000 THEN NULL  -- without reading it
        WHEN jsonb_typeof(result) = 'string'
            AND left(substr(result #>> '{}', 4971), -4970) ~ '^ \[[0-9]{6,} characters left out\] $'
        THEN 'a worker of version 0.1 kept only its start and its end, since it was over 1 MiB' END
$$;

-- For reports whose jobs could not be locked under their claims. One on a job that has left queuety.job
-- changes nothing, unless this very attempt completed the job, which has no result yet. Returns the ids
-- of the jobs that have a row locked, and whose reports have to be sent again.
CREATE OR REPLACE FUNCTION queuety.apply_late_reports(reports jsonb[], results jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    late record;
BEGIN
    -- One snapshot serves for both tables, so a job that is just being archived is seen in one of them.
    WITH report AS (
        SELECT (body -> 'id')::bigint AS id, (body -> 'claim')::bigint AS claim, body,
            body ->> 'outcome' = 'completed' AS has_returned,
            body ->> 'outcome' IN ('progress', 'overdue') IS true AS is_update
        FROM unnest(reports) body OFFSET 0
    ), matched AS MATERIALIZED (
        SELECT r.id, r.body, r.has_returned, h.batch_id, h.parent_id, m.is_awaited,
            h.id IS NOT NULL AND (r.has_returned OR m.is_awaited) IS true AS applies,
            r.has_returned AND results ? r.id::text IS true AS has_result,
            CASE WHEN h.id IS NULL THEN (
                SELECT true FROM queuety.job j WHERE j.id = r.id AND j.claim = r.claim) END AS is_running,
            m.row_id AS note_id
        FROM report r
        LEFT JOIN LATERAL (
            SELECT own.id, own.batch_id, (own.options -> 'parent_id')::bigint AS parent_id FROM queuety.history own
            WHERE own.id = r.id AND own.claim = r.claim AND own.status || '' = 'completed'
                AND own.result IS NULL AND NOT r.is_update
            OFFSET 0) h ON true
        LEFT JOIN LATERAL (
            SELECT own.ctid AS row_id, own.awaited_from IS NOT NULL AS is_awaited FROM queuety.missing_result own
            WHERE (own.job_id, own.claim) = (h.id, r.claim) OFFSET 0) m ON true
    ), locked AS MATERIALIZED (
        SELECT f.*, CASE WHEN f.applies THEN
            (f.note_id IS NULL OR (
                SELECT true FROM queuety.missing_result m WHERE m.ctid = f.note_id FOR UPDATE SKIP LOCKED))
            AND (NOT f.has_result OR (
                SELECT true FROM queuety.history h WHERE h.id = f.id FOR NO KEY UPDATE SKIP LOCKED))
            END IS true AS is_ours
        FROM matched f
    )
    SELECT array_agg(l.id) FILTER (WHERE l.is_running OR (l.applies AND NOT l.is_ours)) AS deferred,
        array_agg(l.id) FILTER (WHERE l.is_ours AND l.has_result) AS with_result,
        array_agg(l.note_id) FILTER (WHERE l.is_ours AND l.note_id IS NOT NULL) AS note_ids,
        array_agg(CASE WHEN l.has_returned THEN l.body ELSE l.body || jsonb_build_object(
            'loss', 'interrupted', 'reason', 'its handler did not return after its transaction had committed')
            END) FILTER (WHERE l.is_ours AND (l.has_returned IS NOT true OR l.body ? 'loss')) AS with_loss,
        array_agg(l.id) FILTER (WHERE l.is_ours AND l.is_awaited) AS awaited,
        array_agg(l.batch_id) FILTER (WHERE l.is_ours AND l.is_awaited AND l.batch_id IS NOT NULL) AS batch_ids,
        array_agg(l.parent_id) FILTER (WHERE l.is_ours AND l.is_awaited AND l.parent_id IS NOT NULL) AS parent_ids
    INTO late FROM locked l;

    IF late.with_result IS NOT NULL THEN
        UPDATE queuety.history h SET result = results -> h.id::text WHERE h.id = ANY (late.with_result);
    END IF;
    IF late.note_ids IS NOT NULL THEN
        DELETE FROM queuety.missing_result m WHERE m.ctid = ANY (late.note_ids);
    END IF;
    IF late.with_loss IS NOT NULL THEN
        PERFORM queuety.record_losses(late.with_loss);
    END IF;
    -- One call may bring hundreds of these reports, so what follows from them is left as deferred work.
    IF late.awaited IS NOT NULL THEN
        INSERT INTO queuety.edge_range SELECT r.* FROM unnest(late.awaited) id, queuety.all_edges_of(id) r
        WHERE (SELECT true FROM queuety.dependency d WHERE d.parent_id = id LIMIT 1);
        IF FOUND THEN
            PERFORM queuety.announce(NULL);
        END IF;
    END IF;
    IF late.batch_ids IS NOT NULL THEN
        PERFORM queuety.count_later((batch_id, count(*)::int, 0, 0, 0, NULL))
        FROM unnest(late.batch_ids) batch_id GROUP BY batch_id;
    END IF;
    IF late.parent_ids IS NOT NULL THEN
        PERFORM queuety.wake_relatives(late.parent_ids, NULL);
    END IF;
    RETURN coalesce(late.deferred, '{}');
END $$;
