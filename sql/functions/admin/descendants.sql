-- The jobs that are cancelled along with others: those that wait for them, and the children of their runs.

-- The nearest of them. The planner inlines it.
CREATE OR REPLACE FUNCTION queuety.dependents_of(parent bigint, with_buried boolean) RETURNS TABLE (id bigint)
LANGUAGE sql STABLE AS $$
    SELECT child.id FROM (
        SELECT d.child_id FROM queuety.dependency d WHERE d.parent_id = parent AND d.state <> 'met' AND NOT d.any_outcome
        UNION ALL
        SELECT c.child_id FROM queuety.child c WHERE c.job_id = parent AND c.result_bytes IS NULL
        OFFSET 0) child (id)
    WHERE coalesce(
        (SELECT true FROM queuety.job j WHERE j.id = child.id),
        with_buried AND (SELECT h.status = 'buried' FROM queuety.history h WHERE h.id = child.id))
$$;

-- Nearest first, up to `most`, and without these jobs themselves.
CREATE OR REPLACE FUNCTION queuety.all_descendants(job_ids bigint[], with_buried boolean, most int) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE found (id) AS (
            SELECT unnest(job_ids)
            UNION
            SELECT d.id FROM found, queuety.dependents_of(found.id, with_buried) d
        )
        SELECT f.id FROM found f OFFSET (SELECT count(DISTINCT id) FROM unnest(job_ids) id) LIMIT most);
END $$;

-- A piece of what the action would cancel besides these jobs. It has all of the first generation, so a caller
-- that asks again about each new id finds every descendant. The later generations only spare it round trips.
CREATE OR REPLACE FUNCTION queuety.descendants_of(action text, job_ids bigint[]) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT d.id FROM unnest(job_ids) AS named (id), queuety.dependents_of(named.id, action = 'discard') d
        WHERE action IN ('cancel', 'discard')
        UNION
        SELECT unnest(queuety.all_descendants(job_ids, action = 'discard', 5000)) WHERE action IN ('cancel', 'discard'))
$$;
