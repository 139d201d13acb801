-- Cancelling the children of a cancelled job.
--
-- Nobody waits for a child's lock here, so a parent and its child can be cancelled in either order. A run's
-- `last_uncancelled` stays above 0 until none of its children is left. That keeps the parent from being deleted,
-- and workers finish the work through the wake check that `archive` has asked for.

CREATE OR REPLACE FUNCTION queuety.has_children_to_cancel(parent_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.run r WHERE r.job_id = parent_id AND r.last_uncancelled > 0);
END $$;

-- The children at these positions that are unfinished, and have not been told to stop. The planner inlines it.
CREATE OR REPLACE FUNCTION queuety.uncancelled_children(parent_id bigint, run_name text, first int, last int)
RETURNS TABLE ("position" int, child_id bigint)
LANGUAGE sql STABLE AS $$
    SELECT c.position, c.child_id FROM queuety.child c
    WHERE c.job_id = parent_id AND c.name = run_name AND c.position BETWEEN first AND last
        AND (SELECT j.verdict IS DISTINCT FROM 'cancelled' FROM queuety.job j WHERE j.id = c.child_id)
$$;

CREATE OR REPLACE FUNCTION queuety.lock_free_jobs(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT j.id FROM queuety.job j WHERE j.id = ANY (job_ids) FOR UPDATE SKIP LOCKED);
END $$;

-- For a user's call, which cancels every generation at once. The caller has locked the parents.
CREATE OR REPLACE FUNCTION queuety.cancel_children(parent_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    child_ids CONSTANT bigint[] := queuety.lock_free_jobs(ARRAY(
        SELECT c.child_id FROM queuety.run r, queuety.uncancelled_children(r.job_id, r.name, 1, r.last_uncancelled) c
        WHERE r.job_id = ANY (parent_ids) AND r.last_uncancelled > 0));
BEGIN
    IF child_ids <> '{}' THEN
        PERFORM queuety.cancel_locked(child_ids);
        PERFORM queuety.cancel_children(child_ids);
    END IF;
    -- An older snapshot may not show a child that has been retried since.
    IF current_setting('transaction_isolation') = 'read committed' THEN
        UPDATE queuety.run r SET last_uncancelled = (
            SELECT coalesce(max(c.position), 0)
            FROM queuety.uncancelled_children(r.job_id, r.name, 1, r.last_uncancelled) c)
        WHERE r.job_id = ANY (parent_ids) AND r.last_uncancelled > 0;
    END IF;
END $$;

-- Cancels the children at these positions, as far as one step can. `reached` is the last that is left, because
-- it is locked or there was more payload than one call moves, or else the position before them all.
CREATE OR REPLACE FUNCTION queuety.cancel_children_at(
    run queuety.run, first int, last int, OUT reached int, OUT has_cancelled boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    child_ids CONSTANT bigint[] := queuety.lock_free_jobs(ARRAY(
        SELECT c.child_id FROM queuety.uncancelled_children(run.job_id, run.name, first, last) c));
BEGIN
    has_cancelled := child_ids <> '{}';
    IF has_cancelled THEN
        PERFORM queuety.cancel_running(child_ids);
        PERFORM queuety.cancel_step(child_ids);
    END IF;
    SELECT coalesce(max(c.position), first - 1) INTO reached
    FROM queuety.uncancelled_children(run.job_id, run.name, first, last) c;
END $$;

-- For a worker's call, on a job that has ended as cancelled. It reads about `most` children. Those that it
-- cancels get wake checks of their own, if they have children too. If it is not done, a `work` below `most`
-- means that only locks are in its way.
CREATE OR REPLACE FUNCTION queuety.cancel_some_children(job_id bigint, most int, OUT is_done boolean, OUT work int)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    run queuety.run;
    size int;
    first int;
    top record;
    untried int;
    below record;
    has_advanced boolean := false;
BEGIN
    work := 0;
    PERFORM FROM queuety.history h WHERE h.id = job_id FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        FOR run IN SELECT * FROM queuety.run r WHERE r.job_id = job_id AND r.last_uncancelled > 0 LOOP
            size := greatest(most - work, 1);
            first := greatest(run.last_uncancelled - size, 0) + 1;
            top := queuety.cancel_children_at(run, first, run.last_uncancelled);
            untried := run.last_untried;
            -- A locked child keeps `last_uncancelled` where it is. Those before it get their turn all the same.
            IF top.reached >= first AND NOT top.has_cancelled AND least(untried, first - 1) > 0 THEN
                untried := least(untried, first - 1);
                below := queuety.cancel_children_at(run, greatest(untried - size, 0) + 1, untried);
                untried := CASE WHEN below.has_cancelled THEN below.reached ELSE greatest(untried - size, 0) END;
                has_advanced := true;
            END IF;
            UPDATE queuety.run r SET last_uncancelled = top.reached, last_untried = untried
            WHERE (r.job_id, r.name) = (job_id, run.name)
                AND (top.reached, untried) IS DISTINCT FROM (run.last_uncancelled, run.last_untried);
            has_advanced := has_advanced OR top.has_cancelled OR top.reached < run.last_uncancelled;
            -- A cancellation may move 8 MiB, whatever the number of jobs, so it counts as half of a usual call.
            work := work + greatest(run.last_uncancelled - first + 1, CASE WHEN top.has_cancelled THEN 500 ELSE 5 END);
            EXIT WHEN work >= most;
        END LOOP;
    END IF;
    is_done := NOT queuety.has_children_to_cancel(job_id);
    IF NOT is_done THEN
        work := CASE WHEN has_advanced THEN greatest(work, most) ELSE least(work, most - 1) END;
    END IF;
END $$;
