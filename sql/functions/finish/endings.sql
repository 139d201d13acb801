-- How an attempt ends, if that is not a plain completion.

-- What a report's outcome means for its job. A job's `verdict` is set when it is cancelled, or overruns
-- its timeout, while its code still runs. It outweighs whatever the worker reports afterwards.
--
-- Besides the protocol's outcomes there are two from worker/recovery.sql. 'lost' is a failure by a
-- crash, and 'suspected' is a crash that costs the job no attempt.
CREATE OR REPLACE FUNCTION queuety.ending_of(outcome text, verdict text, is_last boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN verdict = 'cancelled' THEN 'cancelled'
        WHEN is_last AND (verdict = 'overdue' OR outcome IN ('failed', 'lost')) THEN 'buried'
        WHEN verdict = 'overdue' THEN 'failed'
        WHEN outcome IN ('completed', 'buried', 'failed', 'lost', 'suspected', 'released', 'snoozed', 'waiting')
            THEN outcome
    END
$$;

-- What is wrong with the wait that a report asks of its job, or NULL. Version 0.1 took any snooze that gave
-- a valid time, even one in the past, so the range of that is nearly a timestamp's.
CREATE OR REPLACE FUNCTION queuety.wait_problem(ending text, report jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN ending = 'waiting' THEN queuety.waits_problem(report -> 'id', report -> 'waits')
        WHEN ending = 'snoozed' AND NOT report ? 'seconds' THEN format('job %s is snoozed without seconds', report -> 'id')
        WHEN ending = 'snoozed' AND NOT queuety.is_between(report -> 'seconds', -2.1e11, 9.2e12)
            THEN format('job %s is snoozed for %s, which is not a usable number of seconds',
                report -> 'id', left((report -> 'seconds')::text, 60))
        WHEN report ->> 'outcome' = 'failed' AND report -> 'delay' <> 'null' AND NOT queuety.is_seconds(report -> 'delay')
            THEN format('the delay of job %s must be from 0 seconds to 100 years, got %s',
                report -> 'id', left((report -> 'delay')::text, 60))
    END
$$;

-- Applies reports that end attempts, in a fixed number of statements. Of several on one attempt, the
-- first counts. The jobs that have finished are left locked for the caller to archive, and are returned
-- as parallel arrays. `missed` has the reports whose jobs are locked, or no longer have that claim.
CREATE OR REPLACE FUNCTION queuety.end_attempts(
    reports jsonb[], default_backoff jsonb,
    OUT row_ids tid[], OUT statuses text[], OUT run_times bigint[], OUT buried bigint[], OUT missed jsonb[]
)
LANGUAGE plpgsql AS $$
DECLARE
    ended record;
BEGIN
    -- This statement changes no job. Its snapshot might not show the version of a row that it has locked.
    WITH report AS (
        SELECT DISTINCT ON (1, 2) (r.body -> 'id')::bigint AS id, (r.body -> 'claim')::bigint AS claim,
            r.body ->> 'outcome' AS outcome, r.body
        FROM unnest(reports) WITH ORDINALITY AS r (body, place) ORDER BY 1, 2, r.place
    ), locked AS MATERIALIZED (
        SELECT r.id, r.outcome, r.body, j.row_id, j.attempts, j.losses, j.verdict,
            queuety.merge_settings(j.published, j.options) AS settings,
            -- An overdue attempt's failure is on record already.
            CASE WHEN j.row_id IS NOT NULL AND j.verdict IS NULL AND r.outcome IN ('failed', 'buried', 'lost')
                THEN queuety.new_failure(r.id, j.attempts, r.body -> 'error') END AS failure
        FROM report r LEFT JOIN LATERAL (
            SELECT own.ctid AS row_id, own.attempts, own.losses, own.verdict, own.options,
                (SELECT h.settings FROM queuety.handler h WHERE h.name = own.handler) AS published
            FROM queuety.job own WHERE own.id = r.id AND own.claim = r.claim
            FOR UPDATE SKIP LOCKED) j ON true
    ), recorded AS (
        INSERT INTO queuety.failure SELECT (l.failure).* FROM locked l WHERE (l.failure).job_id IS NOT NULL
    ), decided AS (
        SELECT l.*, queuety.error_line((l.failure).error_type, (l.failure).message) AS last_error,
            CASE WHEN l.row_id IS NULL THEN 'missed' ELSE
                queuety.ending_of(l.outcome, l.verdict, queuety.is_last_of(l.attempts, l.settings)) END AS ending
        FROM locked l OFFSET 0
    ), sorted AS (
        SELECT d.*, d.ending IN ('completed', 'buried', 'cancelled') AS is_finished,
            d.ending IN ('failed', 'lost', 'suspected', 'released', 'snoozed', 'waiting') AS goes_back,
            CASE WHEN d.ending IS NULL THEN format('unknown outcome %L for job %s', d.outcome, d.id)
                WHEN d.ending <> 'missed' THEN queuety.wait_problem(d.ending, d.body) END AS problem
        FROM decided d OFFSET 0
    )
    SELECT array_agg(s.body) FILTER (WHERE s.ending = 'missed') AS missed,
        min(s.problem) AS problem,
        array_agg(s.id) FILTER (WHERE s.ending = 'snoozed') AS snoozed,
        array_agg(s.id) FILTER (WHERE s.ending = 'waiting') AS suspended,
        array_agg(s.body) FILTER (WHERE s.ending = 'buried' AND s.body ? 'steps') AS with_fatal_runs,
        array_agg(s.body) FILTER (WHERE s.ending = 'completed' AND s.body ? 'loss') AS with_loss,
        array_agg(s.id) FILTER (WHERE s.ending = 'buried') AS buried,

        array_agg(s.row_id) FILTER (WHERE s.is_finished) AS finished_rows,
        array_agg(nullif(s.ending, 'completed')) FILTER (WHERE s.is_finished) AS statuses,
        array_agg((s.body ->> 'microseconds')::bigint) FILTER (WHERE s.is_finished) AS run_times,
        array_agg(s.last_error) FILTER (WHERE s.is_finished) AS final_errors,

        array_agg(s.row_id) FILTER (WHERE s.goes_back) AS back_rows,
        array_agg(CASE s.ending
            WHEN 'snoozed' THEN clock_timestamp() + queuety.seconds(s.body -> 'seconds')
            WHEN 'waiting' THEN queuety.first_deadline(s.id, s.body -> 'waits')
            WHEN 'failed' THEN clock_timestamp() + CASE
                WHEN s.verdict IS NULL AND s.body ->> 'delay' IS NOT NULL THEN queuety.seconds(s.body -> 'delay')
                ELSE queuety.backoff_delay(
                    coalesce(s.settings -> 'backoff', default_backoff), s.attempts, s.settings -> 'jitter') END
            END) FILTER (WHERE s.goes_back AND s.problem IS NULL) AS due_times,
        array_agg(s.ending IN ('suspected', 'released', 'snoozed', 'waiting')) FILTER (WHERE s.goes_back) AS refunds,
        array_agg(CASE WHEN s.ending IN ('lost', 'suspected') THEN s.losses + 1
            WHEN s.ending = 'released' THEN s.losses ELSE 0 END) FILTER (WHERE s.goes_back) AS losses,
        array_agg(s.last_error) FILTER (WHERE s.goes_back) AS last_errors,
        array_agg(s.ending = 'snoozed') FILTER (WHERE s.goes_back) AS snoozes,
        array_agg(CASE s.ending WHEN 'waiting' THEN s.body -> 'waits' END) FILTER (WHERE s.goes_back) AS waits
    INTO ended FROM sorted s;

    IF ended.problem IS NOT NULL THEN
        PERFORM queuety.refuse(ended.problem);
    END IF;
    IF ended.back_rows IS NOT NULL THEN
        PERFORM queuety.put_back_jobs(
            ended.back_rows, ended.due_times, ended.refunds, ended.losses, ended.last_errors, ended.snoozes, ended.waits);
    END IF;
    IF ended.suspended IS NOT NULL THEN  -- what they wait for may have happened meanwhile
        PERFORM queuety.request_wake_checks(ended.suspended);
    END IF;
    IF ended.with_fatal_runs IS NOT NULL THEN
        PERFORM queuety.note_fatal_runs(ended.with_fatal_runs);
    END IF;
    IF ended.snoozed IS NOT NULL THEN
        PERFORM queuety.wake_lock_waiters(ARRAY(
            SELECT w.key FROM queuety.lock_waiter w WHERE w.job_id = ANY (ended.snoozed)));
    END IF;
    IF ended.with_loss IS NOT NULL THEN
        PERFORM queuety.record_losses(ended.with_loss);
    END IF;
    IF ended.finished_rows IS NOT NULL THEN
        -- An update gives the row a new ctid.
        WITH finished AS (
            SELECT * FROM unnest(ended.finished_rows, ended.statuses, ended.run_times, ended.final_errors)
                AS f (row_id, status, run_time, error)
        ), updated AS (
            UPDATE queuety.job j SET last_error = f.error FROM finished f
            WHERE j.ctid = f.row_id AND f.error IS NOT NULL
            RETURNING j.ctid AS row_id, f.status, f.run_time
        )
        SELECT array_agg(a.row_id), array_agg(a.status), array_agg(a.run_time) INTO row_ids, statuses, run_times
        FROM (TABLE updated UNION ALL SELECT f.row_id, f.status, f.run_time FROM finished f WHERE f.error IS NULL) a;
    END IF;
    buried := ended.buried;
    missed := ended.missed;
END $$;
