-- The ancestor that took a job along when it was cancelled. Nothing stores that, so `inspect` works it out.

-- When the job was cancelled, or NULL if it was not. A running job takes its descendants along before it has ended
-- itself, and so counts already.
CREATE OR REPLACE FUNCTION queuety.cancelled_at(job_id bigint) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT h.finished_at FROM queuety.history h WHERE h.id = job_id AND h.status || '' = 'cancelled'),
        (SELECT statement_timestamp() FROM queuety.job j WHERE j.id = job_id AND j.verdict = 'cancelled'));
END $$;

-- Whether an operator chose this very job, or it has expired itself.
CREATE OR REPLACE FUNCTION queuety.has_own_cancellation(id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.action a WHERE a.job_id = id AND a.action IN ('cancel', 'discard', 'cancel_batch'))
        OR EXISTS (
            SELECT FROM queuety.history h
            WHERE h.id = has_own_cancellation.id AND starts_with(h.last_error, 'Expired: the job expired at '));
END $$;

-- Goes up through parents and runs, each time to the parent that was cancelled first, until a job has a cause of its
-- own. After 10,000 links it returns the ancestor that it has got to. It is NULL if no ancestor is the cause.
CREATE OR REPLACE FUNCTION queuety.cancelled_with(job_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    links_left int := 10000;
    reached_id bigint := job_id;
    parents record;
BEGIN
    WHILE links_left > 0 AND NOT queuety.has_own_cancellation(reached_id) LOOP
        SELECT count(*) AS links, (array_agg(p.id ORDER BY p.at, p.id) FILTER (WHERE p.at IS NOT NULL))[1] AS first_id
        INTO parents FROM (
            SELECT parent.id, queuety.cancelled_at(parent.id) AS at FROM (
                SELECT (j.options -> 'parent_id')::bigint FROM queuety.searchable_jobs() j
                WHERE j.id = reached_id AND j.options ? 'parent_id'
                UNION ALL
                SELECT d.parent_id FROM queuety.dependency d
                WHERE d.child_id = reached_id AND NOT d.any_outcome AND d.parent_id <> reached_id
                LIMIT links_left) parent (id) OFFSET 0) p;
        EXIT WHEN parents.first_id IS NULL;
        reached_id := parents.first_id;
        links_left := links_left - parents.links;
    END LOOP;
    RETURN nullif(reached_id, job_id);
END $$;
