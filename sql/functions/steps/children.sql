-- Waiting for the children of a run.
--
-- Children share no counter, which each of them would have to lock. One that ends only asks for a wake check
-- of its parent. The check walks back from the run's `last_unended` to the next child that has not ended. So
-- in whatever order they end, a check reads one child more than it passes, and no child is passed twice.
--
-- An operator may retry a child that was passed. Its parent then wakes too early, finds that out as it collects
-- the results (steps/run_results.sql), and waits again.

CREATE OR REPLACE FUNCTION queuety.most_children() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 100000
$$;

-- The children at these positions, with what has become of them. The planner inlines it, so each is read in the
-- caller's snapshot, and one that is moving to history is found in one table or the other.
--
-- A child has not ended while its result is still to come. One that is gone has failed, since a completed
-- one is kept until its result is stored.
CREATE OR REPLACE FUNCTION queuety.children_at(parent_id bigint, run_name text, first int, last int)
RETURNS TABLE (row_id tid, "position" int, child_id bigint, status text)
LANGUAGE sql STABLE AS $$
    SELECT c.ctid, c.position, c.child_id, CASE WHEN c.result_bytes IS NOT NULL THEN 'stored' ELSE coalesce(
        (SELECT 'unended' FROM queuety.job j WHERE j.id = c.child_id),
        (SELECT CASE WHEN (
            SELECT m.awaited_from FROM queuety.missing_result m WHERE (m.job_id, m.claim) = (h.id, h.claim)) IS NULL
            THEN h.status ELSE 'unended' END
         FROM queuety.history h WHERE h.id = c.child_id),
        'purged') END
    FROM queuety.child c WHERE c.job_id = parent_id AND c.name = run_name AND c.position BETWEEN first AND last
$$;

-- The caller has locked the job. `has_ended` is NULL if it has read `most` children and must be called again.
CREATE OR REPLACE FUNCTION queuety.children_have_ended(
    job_id bigint, name text, most int, OUT has_ended boolean, OUT work int
)
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    start CONSTANT int := (
        SELECT r.last_unended FROM queuety.run r WHERE (r.job_id, r.name) = (job_id, name) AND NOT r.needs_jobs);
    unended int;
    reached int;
BEGIN
    IF coalesce(start, 0) = 0 THEN
        SELECT true, 1 INTO has_ended, work;
        RETURN;
    END IF;
    most := greatest(most, 1);
    SELECT c.position INTO unended FROM queuety.children_at(job_id, name, start - most + 1, start) c
    WHERE c.status = 'unended' ORDER BY c.position DESC LIMIT 1;
    reached := coalesce(unended, greatest(start - most, 0));
    IF reached < start THEN
        UPDATE queuety.run r SET last_unended = reached, ended_at = CASE reached WHEN 0 THEN clock_timestamp() END
        WHERE (r.job_id, r.name) = (job_id, name);
    END IF;
    has_ended := CASE WHEN unended IS NOT NULL THEN false WHEN reached = 0 THEN true END;
    work := start - reached + 1;
END $$;

-- For jobs that have just ended, and are children or have steps. A parent may be able to go on now, and a job
-- that was cancelled may leave children to cancel. A snapshot that is older than the statement may not show them.
CREATE OR REPLACE FUNCTION queuety.wake_relatives(parent_ids bigint[], cancelled_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job_ids CONSTANT bigint[] := ARRAY(
        SELECT unnest(parent_ids)
        UNION
        SELECT id FROM unnest(cancelled_ids) id
        WHERE current_setting('transaction_isolation') <> 'read committed' OR queuety.has_children_to_cancel(id));
BEGIN
    IF job_ids <> '{}' THEN
        PERFORM queuety.request_wake_checks(job_ids);
    END IF;
END $$;
