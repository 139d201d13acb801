-- The end of an attempt. Every write must present the claim's token. A worker that has lost its
-- claim therefore changes nothing, and a report can safely be sent twice.

-- Makes a running job pending again. With `refund`, the attempt that has just ended does not count.
CREATE OR REPLACE FUNCTION queuety.put_back(job queuety.job, due timestamptz, refund boolean, losses int)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.job j
    SET claim = NULL, worker_id = NULL, cost_units = NULL, held_group = NULL, verdict = NULL,
        available_at = due, attempts = j.attempts - refund::int, losses = put_back.losses,
        started_at = CASE WHEN j.attempts > refund::int THEN j.started_at END
    WHERE j.id = job.id;
    PERFORM queuety.announce(job.queue);
    PERFORM queuety.note_arrivals(ARRAY[job.id]) WHERE job.lane < 0;
    PERFORM queuety.free_places(array_remove(ARRAY[job.held_group], NULL), ARRAY[job.queue]);
END $$;

-- Applies a report to a running job, which the caller has locked. Returns the status to archive the
-- job with, or NULL if it has not finished.
--
-- Besides the protocol's outcomes there are two from worker/recovery.sql. 'lost' is a failure by a
-- crash, and 'suspected' is a crash that costs the job no attempt.
--
-- A job's `verdict` is set when it is cancelled, or overruns its timeout, while its code still runs.
-- It decides how the attempt ends, whatever the worker reports afterwards.
CREATE OR REPLACE FUNCTION queuety.apply_report(job queuety.job, report jsonb, default_backoff jsonb)
RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    outcome text := report ->> 'outcome';
    settings jsonb;
BEGIN
    IF outcome = 'progress' THEN
        UPDATE queuety.job j SET progress = report -> 'value' WHERE j.id = job.id;
        RETURN NULL;
    ELSIF outcome = 'overdue' THEN
        -- Its code has not stopped yet, so it keeps its claim, and its place in any limit.
        IF job.verdict IS NULL THEN
            PERFORM queuety.record_failure(job.id, job.attempts, report -> 'error');
            UPDATE queuety.job j SET verdict = 'overdue' WHERE j.id = job.id;
        END IF;
        RETURN NULL;
    ELSIF job.verdict = 'cancelled' THEN
        RETURN 'cancelled';
    ELSIF job.verdict = 'overdue' THEN
        outcome := 'failed';
    ELSIF outcome IN ('failed', 'buried', 'lost') THEN
        PERFORM queuety.record_failure(job.id, job.attempts, report -> 'error');
    END IF;

    IF outcome IN ('failed', 'lost') AND queuety.is_last_attempt(job) THEN
        outcome := 'buried';
    END IF;
    CASE outcome
    WHEN 'completed' THEN
        PERFORM queuety.record_loss(report);
        RETURN outcome;
    WHEN 'buried' THEN RETURN outcome;
    WHEN 'failed' THEN
        settings := queuety.settings_of(job);
        PERFORM queuety.put_back(job, clock_timestamp() + queuety.backoff_delay(
            coalesce(settings -> 'backoff', default_backoff), job.attempts, settings -> 'jitter'
        ), false, 0);
    WHEN 'lost', 'suspected' THEN
        PERFORM queuety.put_back(job, job.available_at, outcome = 'suspected', job.losses + 1);
    WHEN 'released' THEN PERFORM queuety.put_back(job, job.available_at, true, job.losses);
    WHEN 'snoozed' THEN
        PERFORM queuety.put_back(job, clock_timestamp() + queuety.seconds(report -> 'seconds'), true, 0);
        PERFORM queuety.wake_lock_waiters(
            ARRAY(SELECT w.key FROM queuety.lock_waiter w WHERE w.job_id = job.id));
    ELSE PERFORM queuety.refuse(format('unknown outcome %L for job %s', outcome, job.id));
    END CASE;
    RETURN NULL;
END $$;

-- Applies completions, which come as parallel arrays and are handled as a set, and then all other
-- reports one by one. It never waits for a locked job. It returns that job's id in `deferred`, and the
-- worker sends the report again.
CREATE OR REPLACE FUNCTION queuety.apply_reports(
    ids bigint[], claims bigint[], microseconds bigint[], results jsonb, reports jsonb,
    default_backoff jsonb, OUT deferred bigint[], OUT buried bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    row_id tid;
    row_ids tid[];
    run_times bigint[];
    locked_ids bigint[];
    statuses text[];
    report jsonb;
    job queuety.job;
    status text;
BEGIN
    deferred := '{}';
    buried := '{}';
    -- This is one index scan, with a binary search (width_bucket) to find each job's place in the
    -- arrays. A join would descend the index once for each job, by a plan that rests on statistics.
    WITH done AS MATERIALIZED (
        SELECT array_agg(d.id) AS ids, array_agg(d.claim) AS claims, array_agg(d.run) AS runs
        FROM (SELECT * FROM unnest(ids, claims, microseconds) AS d (id, claim, run) ORDER BY d.id) d
    ), locked AS (
        SELECT j.ctid, j.id FROM queuety.job j
        WHERE j.id = ANY (ids) AND j.verdict IS NULL AND j.claim =
            (SELECT done.claims FROM done)[width_bucket(j.id, (SELECT done.ids FROM done))]
        FOR UPDATE SKIP LOCKED
    )
    SELECT coalesce(array_agg(l.ctid), '{}'), array_agg(l.id), coalesce(
        array_agg((SELECT done.runs FROM done)[width_bucket(l.id, (SELECT done.ids FROM done))]), '{}')
    INTO row_ids, locked_ids, run_times FROM locked l;
    statuses := array_fill(NULL::text, ARRAY[cardinality(row_ids)]);

    -- A completion that was not applied, because its job is locked, stopped or gone, becomes a report.
    IF cardinality(row_ids) < cardinality(ids) THEN
        reports := reports || coalesce((
            SELECT jsonb_agg(jsonb_build_object('id', id, 'claim', claim, 'outcome', 'completed'))
            FROM unnest(ids, claims) AS done (id, claim) WHERE (id = ANY (locked_ids)) IS NOT true), '[]');
    END IF;

    FOR report IN SELECT jsonb_array_elements(reports) LOOP
        SELECT * INTO job FROM queuety.job j
        WHERE j.id = (report -> 'id')::bigint AND j.claim = (report -> 'claim')::bigint
        FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            IF EXISTS (SELECT FROM queuety.job j
                WHERE j.id = (report -> 'id')::bigint AND j.claim = (report -> 'claim')::bigint)
            THEN
                deferred := deferred || (report -> 'id')::bigint;
            ELSIF report ->> 'outcome' NOT IN ('progress', 'overdue') THEN
                deferred := deferred || CASE WHEN NOT queuety.apply_late_report(report, results)
                    THEN ARRAY[(report -> 'id')::bigint] END;
            END IF;
            CONTINUE;
        END IF;
        status := queuety.apply_report(job, report, default_backoff);
        CONTINUE WHEN status IS NULL AND (job.id = ANY (locked_ids)) IS NOT true;
        -- An update gives the row a new ctid, even if its job is already listed to be archived.
        row_id := (SELECT j.ctid FROM queuety.job j WHERE j.id = job.id);
        IF job.id = ANY (locked_ids) THEN
            row_ids[array_position(locked_ids, job.id)] := row_id;
            CONTINUE;
        END IF;
        locked_ids := locked_ids || job.id;
        row_ids := row_ids || row_id;
        statuses := statuses || nullif(status, 'completed');
        run_times := run_times || (report ->> 'microseconds')::bigint;
        buried := buried || CASE status WHEN 'buried' THEN ARRAY[job.id] END;
    END LOOP;

    IF row_ids <> '{}' THEN
        PERFORM queuety.archive(row_ids, statuses, run_times, results);
    END IF;
END $$;

-- As apply_reports. Looking for reused ids first would slow every job down, so it does that only once
-- one has got in the way.
CREATE OR REPLACE FUNCTION queuety.finish(
    ids bigint[], claims bigint[], microseconds bigint[], results jsonb, reports jsonb,
    default_backoff jsonb, OUT deferred bigint[], OUT buried bigint[]
)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT * INTO deferred, buried
    FROM queuety.apply_reports(ids, claims, microseconds, results, reports, default_backoff);
EXCEPTION WHEN unique_violation THEN
    PERFORM queuety.free_reused_ids(
        ids || ARRAY(SELECT (report -> 'id')::bigint FROM jsonb_array_elements(reports) report));
    SELECT * INTO deferred, buried
    FROM queuety.apply_reports(ids, claims, microseconds, results, reports, default_backoff);
END $$;

-- Locks a running job. Raises QP002 if the claim is no longer valid, or the job was told to stop.
CREATE OR REPLACE FUNCTION queuety.lock_claimed(job_id bigint, token bigint) RETURNS tid
LANGUAGE plpgsql AS $$
DECLARE
    row_id tid;
BEGIN
    SELECT j.ctid INTO row_id FROM queuety.job j
    WHERE j.id = job_id AND j.claim = token AND j.verdict IS NULL FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'job % is no longer this attempt''s: it has finished, timed out, been '
            'cancelled or gone to another worker', job_id USING ERRCODE = 'QP002';
    END IF;
    RETURN row_id;
END $$;

-- Reports completions without claiming. A busy worker calls it on a second connection, so that it can
-- claim at the same time. Returns the ids of the jobs to report again.
CREATE OR REPLACE FUNCTION queuety.complete_many(
    completed bigint[], claims bigint[], microseconds bigint[] = '{}', results jsonb = NULL
) RETURNS bigint[]
LANGUAGE sql AS $$
    SELECT deferred FROM queuety.finish(completed, claims, microseconds, results, '[]', '"exponential"')
$$;
