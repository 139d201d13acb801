-- What a retry of a buried job makes it forget.

-- Notes the runs that reports name as the cause of a burial. The caller has locked the jobs. It passes over
-- anything in `steps` that is not the name of a failed run.
CREATE OR REPLACE FUNCTION queuety.note_fatal_runs(reports jsonb[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.run r SET is_fatal = true WHERE r.ctid = ANY (ARRAY(
        SELECT fatal.row_id FROM unnest(reports) report, LATERAL (
            SELECT (report -> 'id')::bigint AS job_id, name #>> '{}' AS name
            FROM jsonb_path_query(report, '$.steps[*] ? (@.type() == "string")') name LIMIT queuety.most_waits()
        ) named, LATERAL (
            SELECT own.ctid AS row_id FROM queuety.run own WHERE (own.job_id, own.name) = (named.job_id, named.name)
                AND (SELECT s.error IS NOT NULL FROM queuety.step s WHERE (s.job_id, s.name) = (own.job_id, own.name))
            OFFSET 0) fatal));
END $$;

-- For a job that has just been retried: its fatal runs become waits again, and keep the results that they have.
-- Buried children are retried in the order of their list, which is the order in which they join a line. The
-- others that have failed are dispatched anew, once the handler has given the list again.
CREATE OR REPLACE FUNCTION queuety.reopen_fatal_runs(parent_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    run queuety.run;
BEGIN
    FOR run IN SELECT * FROM queuety.run r WHERE r.job_id = parent_id AND r.last_uncancelled > 0 AND r.is_fatal LOOP
        PERFORM queuety.retry_each(ARRAY(
            SELECT c.child_id FROM queuety.children_at(parent_id, run.name, 1, run.children) c
            WHERE c.status = 'buried' ORDER BY c.position));
        UPDATE queuety.child c SET child_id = NULL WHERE c.ctid = ANY (ARRAY(
            SELECT gone.row_id FROM queuety.children_at(parent_id, run.name, 1, run.children) gone
            WHERE gone.status IN ('cancelled', 'purged')));
        run.needs_jobs := FOUND;
        UPDATE queuety.run r SET is_fatal = false, needs_jobs = run.needs_jobs, last_unended = r.children
        WHERE (r.job_id, r.name) = (parent_id, run.name);
        UPDATE queuety.step s SET finished_at = NULL, error = NULL WHERE (s.job_id, s.name) = (parent_id, run.name);
    END LOOP;
END $$;

-- Retries a buried job, which forgets this step, those stored after it, and the waits that have no outcome.
-- Returns false if the job is not buried.
CREATE OR REPLACE FUNCTION queuety.retry_from_step(id bigint, step text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    first record;
    names text[];
    child_ids bigint[];
BEGIN
    PERFORM queuety.refuse(queuety.name_problem('step', step));
    PERFORM FROM queuety.history h WHERE h.id = retry_from_step.id AND h.status || '' = 'buried' FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    SELECT s.finished_at, s.number INTO first FROM queuety.step s WHERE (s.job_id, s.name) = (id, step);
    IF NOT FOUND THEN
        PERFORM queuety.refuse(format('job %s has no step named %s; the view queuety_steps lists those that it has',
            id, to_json(step)));
    END IF;

    WITH forgotten AS (
        DELETE FROM queuety.step s
        WHERE s.job_id = id
            AND (s.finished_at IS NULL OR (s.finished_at, s.number) >= (first.finished_at, first.number))
        RETURNING s.name, s.kind
    )
    SELECT array_agg(f.name) INTO names FROM forgotten f WHERE f.kind = 'run';
    IF names IS NOT NULL THEN
        DELETE FROM queuety.run r WHERE r.job_id = id AND r.name = ANY (names);
        WITH forgotten AS (
            DELETE FROM queuety.child c WHERE c.job_id = id AND c.name = ANY (names) RETURNING c.child_id
        )
        SELECT array_agg(f.child_id) INTO child_ids FROM forgotten f;
        -- Nothing is left by which a worker could find a child later, so this waits for those that are locked.
        child_ids := ARRAY(SELECT j.id FROM queuety.job j WHERE j.id = ANY (child_ids) ORDER BY j.id FOR UPDATE);
        PERFORM queuety.cancel_with_descendants(child_ids);
    END IF;
    -- If a twin keeps the job buried, the error undoes all of this.
    PERFORM queuety.retry(id);
    UPDATE queuety.action a SET action = 'retry_from_step'
    WHERE (a.job_id, a.number) = (id, (SELECT max(last.number) FROM queuety.action last WHERE last.job_id = id));
    RETURN true;
END $$;
