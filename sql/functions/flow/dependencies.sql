-- Dependencies between jobs. Each row of queuety.dependency is an edge from a parent to a child.
-- flow/settling.sql says how an edge goes from 'new' to 'waiting' and 'met'.

-- Adds an edge from each parent to the child. Returns how many of them the child must wait for.
CREATE OR REPLACE FUNCTION queuety.add_parents(child bigint, parents jsonb, item bigint) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    named_ids CONSTANT bigint[] := ARRAY(SELECT id::bigint FROM jsonb_path_query(parents, '$[*]') id);
    unmet int;
    problem text;
BEGIN
    PERFORM queuety.hold_back_retention();
    -- One statement has one snapshot, so a parent that is moving from job to history is found in
    -- one table or the other.
    WITH parent AS MATERIALIZED (
        SELECT named.id, coalesce(
            (SELECT 'unfinished' FROM queuety.job j WHERE j.id = named.id),
            (SELECT 'unfinished' FROM queuety.missing_result m
             WHERE m.job_id = named.id AND m.awaited_from IS NOT NULL LIMIT 1),
            (SELECT h.status FROM queuety.history h WHERE h.id = named.id), 'unknown') AS status
        FROM (SELECT DISTINCT unnest(named_ids) AS id) named
    ), listed AS (
        INSERT INTO queuety.parent_list SELECT child, named_ids WHERE cardinality(named_ids) > 1
        -- If the sequence was set back, an earlier job with this id may have left a list.
        ON CONFLICT (child_id) DO UPDATE SET parent_ids = excluded.parent_ids
    ), unlisted AS (
        DELETE FROM queuety.parent_list l WHERE l.child_id = child AND cardinality(named_ids) <= 1
    ), edge AS (
        INSERT INTO queuety.dependency AS d
        SELECT p.id, child, CASE p.status WHEN 'completed' THEN 'met' ELSE 'new' END, false
        FROM parent p
        -- With `replace`, there may be an edge from the running twin already, which any ending meets.
        -- Naming that twin as a parent means that it must complete.
        ON CONFLICT (parent_id, child_id) DO UPDATE SET any_outcome = false
        RETURNING d.state, d.xmax = 0 AS is_added
    )
    SELECT (SELECT count(*) FROM edge e WHERE e.state = 'new' AND e.is_added),
        (SELECT format('after names job %s, which is %s; a parent must exist and not be cancelled',
            p.id, p.status) FROM parent p WHERE p.status IN ('unknown', 'cancelled') LIMIT 1)
    INTO unmet, problem;
    PERFORM queuety.refuse(problem, item);
    RETURN unmet;
END $$;

-- Cancels the pending jobs among these, and their descendants. It visits at most `most` jobs, and stops
-- after most_bytes of payloads. Returns how many it cancelled.
--
-- Descendants that it leaves out, or that are locked, cannot start meanwhile. Workers cancel them as
-- they settle the edges.
CREATE OR REPLACE FUNCTION queuety.cancel_some(job_ids bigint[], most int, most_bytes bigint)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[];
    ids bigint[];
    unique_ids bigint[];
BEGIN
    WITH RECURSIVE doomed (id) AS (
        SELECT unnest(job_ids)
        UNION
        SELECT child.id FROM doomed, LATERAL (
            SELECT d.child_id FROM queuety.dependency d
            WHERE d.parent_id = doomed.id AND d.state <> 'met' AND NOT d.any_outcome OFFSET 0
        ) child (id)
        WHERE (SELECT true FROM queuety.job j WHERE j.id = child.id)  -- one that has ended has dealt with its own
    )
    SELECT coalesce(array_agg(found.ctid), '{}'), array_agg(found.id),
        array_agg(found.id) FILTER (WHERE found.unique_key IS NOT NULL)
    INTO row_ids, ids, unique_ids FROM (
        SELECT locked.*, sum(locked.payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) AS total
        FROM (SELECT doomed.id FROM doomed LIMIT most) visited, LATERAL (
            SELECT j.ctid, j.id, j.payload_bytes, j.unique_key FROM queuety.job j
            WHERE j.id = visited.id AND j.claim IS NULL FOR UPDATE SKIP LOCKED) locked
    ) found
    WHERE most_bytes IS NULL OR found.total - found.payload_bytes < most_bytes;
    IF unique_ids IS NOT NULL THEN
        PERFORM queuety.apply_replacement(id) FROM unnest(unique_ids) id;
        row_ids := ARRAY(SELECT j.ctid FROM queuety.job j WHERE j.id = ANY (ids));  -- an update moves a row
    END IF;
    PERFORM queuety.free_reused_ids(ids);
    PERFORM queuety.end_reservations(ids);
    PERFORM queuety.archive(row_ids, array_fill('cancelled'::text, ARRAY[cardinality(row_ids)]));
    RETURN cardinality(row_ids);
END $$;

-- For a user's call, which cancels all of them at once.
CREATE OR REPLACE FUNCTION queuety.cancel_pending(job_ids bigint[]) RETURNS bigint
LANGUAGE sql AS $$
    SELECT queuety.cancel_some(job_ids, NULL, NULL)
$$;
