-- A run dispatches a list of children, and waits for their results. Its step, its children and the rows that
-- name them are written in one transaction under the parent's claim, so each child is dispatched exactly once.

CREATE OR REPLACE FUNCTION queuety.begin_run(parent_id bigint, run_name text, number int, jobs jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    total CONSTANT int := jsonb_array_length(jobs);
    child_ids bigint[];
BEGIN
    IF total > queuety.most_children() THEN
        PERFORM queuety.refuse(format('a run takes at most %s jobs, got %s; split it into several runs',
            queuety.most_children(), total));
    END IF;
    PERFORM queuety.check_children(parent_id, jobs);
    INSERT INTO queuety.step (job_id, name, kind, number, started_at, result_bytes)
    VALUES (parent_id, run_name, 'run', number, clock_timestamp(), 0);
    INSERT INTO queuety.run (job_id, name, children, last_unended, last_uncancelled)
    VALUES (parent_id, run_name, total, total, total);
    child_ids := queuety.enqueue_items(jobs, NULL, parent_id);
    INSERT INTO queuety.child (job_id, name, position, child_id)
    SELECT parent_id, run_name, listed.position, listed.id
    FROM unnest(child_ids) WITH ORDINALITY AS listed (id, position);
END $$;

-- After a retry of the parent, for the children that were cancelled or purged; see steps/retry.sql.
CREATE OR REPLACE FUNCTION queuety.dispatch_anew(run queuety.run, jobs jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[];
    missing jsonb;
    child_ids bigint[];
BEGIN
    IF jsonb_array_length(jobs) <> run.children THEN
        PERFORM queuety.refuse(format('it had %s job(s), and now has %s, so the ones to dispatch anew cannot be '
            'told apart; retry from this step to run the new list', run.children, jsonb_array_length(jobs)));
    END IF;
    PERFORM queuety.check_children(run.job_id, jobs);
    jobs := jobs || '[]';  -- unpacked once, as in enqueue_items
    SELECT array_agg(c.ctid ORDER BY c.position), jsonb_agg(jobs -> (c.position - 1) ORDER BY c.position)
    INTO row_ids, missing FROM queuety.child c
    WHERE (c.job_id, c.name) = (run.job_id, run.name) AND c.child_id + 0 IS NULL;
    BEGIN
        child_ids := queuety.enqueue_items(missing, NULL, run.job_id);
    EXCEPTION WHEN SQLSTATE 'QP001' THEN  -- its message counts positions in the shorter list
        PERFORM queuety.refuse('among those to dispatch anew, ' || SQLERRM);
    END;
    UPDATE queuety.child c SET child_id = listed.id FROM unnest(row_ids, child_ids) AS listed (row_id, id)
    WHERE c.ctid = listed.row_id;
    UPDATE queuety.run r SET needs_jobs = false WHERE (r.job_id, r.name) = (run.job_id, run.name);
END $$;

-- Dispatches a new run's children, or those that a run lacks. Returns why it has refused and written nothing,
-- or else NULL.
CREATE OR REPLACE FUNCTION queuety.dispatch_children(parent_id bigint, run_name text, run queuety.run, jobs jsonb)
RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.check_job_list(jobs);
    PERFORM queuety.skip_ids_in_use();
    IF run.needs_jobs THEN
        PERFORM queuety.dispatch_anew(run, jobs);
    ELSE
        PERFORM queuety.mark_steps(ARRAY[parent_id], false);
        PERFORM queuety.begin_run(parent_id, run_name, queuety.next_step_number(parent_id), jobs);
    END IF;
    RETURN NULL;
EXCEPTION WHEN SQLSTATE 'QP001' THEN
    RETURN format('run %s: %s', to_json(run_name), SQLERRM);
END $$;

-- Begins a run or asks how it stands, and waits for no lock. The reply is as for an entry of store_steps, with two
-- more states. 'needs_jobs' asks for the same call with the list, and 'working' for the same call again.
CREATE OR REPLACE FUNCTION queuety.run_children(job_id bigint, claim bigint, name text, jobs jsonb = NULL)
RETURNS json
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    state text;
    step queuety.step;
    run queuety.run;
    problem text;
BEGIN
    PERFORM queuety.require_read_committed();
    state := queuety.lock_for_steps(job_id, claim);
    IF state IS NOT NULL THEN
        RETURN json_build_object('state', state);
    END IF;
    SELECT * INTO step FROM queuety.step s WHERE (s.job_id, s.name) = (job_id, name);
    SELECT * INTO run FROM queuety.run r WHERE (r.job_id, r.name) = (job_id, name);
    problem := queuety.step_problem(name, 'run', coalesce(step.number, queuety.next_step_number(job_id)), 0, step.kind);
    IF problem IS NULL AND coalesce(run.needs_jobs, true) THEN
        IF jobs IS NULL THEN
            RETURN json_build_object('state', 'needs_jobs');
        END IF;
        problem := queuety.dispatch_children(job_id, name, run, jobs);
    END IF;
    IF problem IS NOT NULL THEN
        RETURN json_build_object('state', 'refused', 'message', problem);
    END IF;

    IF step.finished_at IS NULL THEN
        state := CASE (queuety.children_have_ended(job_id, name, 5000)).has_ended
            WHEN true THEN queuety.collect_run(job_id, name, claim) WHEN false THEN 'waiting' ELSE 'working' END;
        IF state = 'working' THEN
            RETURN json_build_object('state', state);
        END IF;
        SELECT * INTO step FROM queuety.step s WHERE (s.job_id, s.name) = (job_id, name);
    END IF;
    RETURN queuety.outcome_of(step, (SELECT j.max_attempts FROM queuety.job j WHERE j.id = job_id));
END $$;
