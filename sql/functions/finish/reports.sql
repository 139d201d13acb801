-- The end of an attempt. Every write must present the claim's token. A worker that has lost its
-- claim therefore changes nothing, and a report can safely be sent twice.

-- Applies a report on an attempt that goes on. Returns false if its job is locked or has lost that claim.
CREATE OR REPLACE FUNCTION queuety.update_attempt(report jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    SELECT j.id, j.attempts, j.verdict INTO job FROM queuety.job j
    WHERE j.id = (report -> 'id')::bigint AND j.claim = (report -> 'claim')::bigint FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF report ->> 'outcome' = 'progress' THEN
        UPDATE queuety.job j SET progress = report -> 'value' WHERE j.id = job.id;
    ELSIF job.verdict IS NULL THEN
        -- It is overdue. Its code has not stopped yet, so it keeps its claim, and its place in any limit.
        PERFORM queuety.record_failure(job.id, job.attempts, report -> 'error');
        UPDATE queuety.job j SET verdict = 'overdue' WHERE j.id = job.id;
    END IF;
    RETURN true;
END $$;

-- Archives those of these jobs that still have their claims, and are neither locked nor told to stop.
-- Returns their ids.
CREATE OR REPLACE FUNCTION queuety.apply_completions(
    ids bigint[], claims bigint[], microseconds bigint[], results jsonb
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[];
    run_times bigint[];
    locked_ids bigint[];
BEGIN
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
    SELECT array_agg(l.ctid), coalesce(array_agg(l.id), '{}'),
        array_agg((SELECT done.runs FROM done)[width_bucket(l.id, (SELECT done.ids FROM done))])
    INTO row_ids, locked_ids, run_times FROM locked l;
    IF row_ids IS NOT NULL THEN
        PERFORM queuety.archive(row_ids, NULL, run_times, results);
    END IF;
    RETURN locked_ids;
END $$;

-- Applies the reports on attempts that go on, then the completions, which come as parallel arrays, and
-- then the other endings. It never waits for a locked job. It returns that job's id in `deferred`, and
-- the worker sends the report again.
CREATE OR REPLACE FUNCTION queuety.apply_reports(
    ids bigint[], claims bigint[], microseconds bigint[], results jsonb, reports jsonb,
    default_backoff jsonb, OUT deferred bigint[], OUT buried bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    endings jsonb[];
    missed jsonb[];
    completed bigint[];
    ended record;
BEGIN
    deferred := '{}';
    buried := '{}';
    IF reports <> '[]' THEN
        SELECT array_agg(r.body) FILTER (WHERE r.is_update IS NOT true),
            array_agg(r.body) FILTER (WHERE CASE WHEN r.is_update THEN NOT queuety.update_attempt(r.body) END)
        INTO endings, missed
        FROM (SELECT body, body ->> 'outcome' IN ('progress', 'overdue') FROM jsonb_array_elements(reports) body)
            r (body, is_update);
    END IF;

    IF ids <> '{}' THEN
        completed := queuety.apply_completions(ids, claims, microseconds, results);
        -- A completion that was not applied, because its job is locked, stopped or gone, becomes a report.
        IF cardinality(completed) < cardinality(ids) THEN
            endings := endings || ARRAY(
                SELECT jsonb_build_object('id', done.id, 'claim', done.claim, 'outcome', 'completed')
                FROM unnest(ids, claims) AS done (id, claim) WHERE done.id NOT IN (SELECT unnest(completed)));
        END IF;
    END IF;

    IF endings <> '{}' THEN
        ended := queuety.end_attempts(endings, default_backoff);
        IF ended.row_ids IS NOT NULL THEN
            PERFORM queuety.archive(ended.row_ids, ended.statuses, ended.run_times, results);
        END IF;
        buried := coalesce(ended.buried, '{}');
        missed := missed || ended.missed;
    END IF;
    IF missed IS NOT NULL THEN
        deferred := queuety.apply_late_reports(missed, results);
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
