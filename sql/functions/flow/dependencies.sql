-- Dependencies between jobs. Each row of queuety.dependency is an edge from a parent to a child.
--
-- A dispatch does not lock the parent, since the parent's worker would then wait for a user's
-- transaction. So a parent can finish before its edge is committed, and the trigger that releases
-- children does not see that edge. Every edge therefore starts as 'new', and a worker checks it once
-- more after the commit. It becomes 'met' if the child need no longer wait for that parent, and
-- otherwise 'waiting', which the trigger is sure to see.

-- Adds an edge from each parent to the child. Returns how many of them the child must wait for.
CREATE OR REPLACE FUNCTION queuety.add_parents(child bigint, parents jsonb, item bigint) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    unmet int;
    problem text;
BEGIN
    -- One statement has one snapshot, so a parent that is moving from job to history is found in
    -- one table or the other.
    WITH parent AS MATERIALIZED (
        SELECT named.id, coalesce(
            (SELECT 'unfinished' FROM queuety.job j WHERE j.id = named.id),
            (SELECT h.status FROM queuety.history h WHERE h.id = named.id), 'unknown') AS status
        FROM (SELECT DISTINCT id::bigint FROM jsonb_path_query(parents, '$[*]') id) named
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

-- Cancels the pending jobs among these, with all of their descendants. It finds them in one statement,
-- because a trigger call for each generation would overflow the stack on a long chain.
CREATE OR REPLACE FUNCTION queuety.cancel_pending(job_ids bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[];
BEGIN
    WITH RECURSIVE doomed (id) AS (
        SELECT unnest(job_ids)
        UNION
        SELECT child.id FROM doomed, LATERAL (
            SELECT d.child_id FROM queuety.dependency d
            WHERE d.parent_id = doomed.id AND d.state <> 'met' AND NOT d.any_outcome OFFSET 0
        ) child (id)
    )
    -- A descendant that is locked is skipped. settle_children then marks its edge for a later call.
    SELECT coalesce(array_agg(locked.ctid), '{}') INTO row_ids FROM doomed, LATERAL (
        SELECT j.ctid FROM queuety.job j WHERE j.id = doomed.id AND j.claim IS NULL
        FOR UPDATE SKIP LOCKED) locked;
    PERFORM queuety.archive(row_ids, array_fill('cancelled'::text, ARRAY[cardinality(row_ids)]));
    RETURN cardinality(row_ids);
END $$;

-- Releases or cancels the children of parents that have finished. It never waits for a locked child.
-- The edge to such a child goes back to 'new' instead, so that a later call handles it.
CREATE OR REPLACE FUNCTION queuety.settle_children(parent_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    doomed_ids bigint[];
    queues text[];
    is_unfinished boolean;
BEGIN
    WITH edge AS MATERIALIZED (
        SELECT d.ctid AS row_id, d.child_id, CASE
            WHEN d.any_outcome OR parent.status = 'completed' THEN 'release'
            WHEN parent.status = 'cancelled' THEN 'cancel' ELSE 'wait' END AS action
        FROM queuety.dependency d, LATERAL (
            SELECT coalesce(
                (SELECT h.status FROM queuety.history h WHERE h.id = d.parent_id),
                (SELECT 'retried' FROM queuety.job j WHERE j.id = d.parent_id),
                (SELECT 'cancelled' FROM queuety.purged_failure p WHERE p.job_id = d.parent_id),
                'completed') OFFSET 0) parent (status)
        WHERE d.parent_id = ANY (parent_ids) AND d.state <> 'met'
    ), child AS MATERIALIZED (
        SELECT affected.*, locked.id IS NULL
            AND (SELECT true FROM queuety.job j WHERE j.id = affected.id) IS NOT NULL AS is_busy
        FROM (
            SELECT e.child_id AS id, array_agg(e.row_id) AS edges,
                bool_or(e.action = 'cancel') AS is_doomed
            FROM edge e WHERE e.action <> 'wait' GROUP BY e.child_id
        ) affected LEFT JOIN LATERAL (
            SELECT j.id FROM queuety.job j WHERE j.id = affected.id FOR UPDATE SKIP LOCKED
        ) locked ON true
    ), marked AS (
        UPDATE queuety.dependency d SET state = outcome.state
        FROM (
            SELECT unnest(c.edges), CASE WHEN c.is_busy THEN 'new' ELSE 'met' END FROM child c
            UNION ALL
            SELECT e.row_id, 'waiting' FROM edge e WHERE e.action = 'wait'
        ) outcome (row_id, state)
        WHERE d.ctid = outcome.row_id AND d.state NOT IN ('met', outcome.state)
        RETURNING d.child_id, d.state
    ), met AS (
        SELECT m.child_id, count(*) FROM marked m WHERE m.state = 'met' GROUP BY m.child_id
    ), released AS (
        UPDATE queuety.job j
        SET waiting_for = j.waiting_for
            - ((SELECT jsonb_object_agg(m.child_id, m.count) FROM met m) -> j.id::text)::int
        WHERE j.id = ANY (ARRAY(
            SELECT m.child_id FROM met m EXCEPT SELECT c.id FROM child c WHERE c.is_doomed))
        RETURNING j.queue, j.waiting_for
    )
    SELECT ARRAY(SELECT c.id FROM child c WHERE c.is_doomed AND NOT c.is_busy),
        ARRAY(SELECT DISTINCT r.queue FROM released r WHERE r.waiting_for = 0),
        EXISTS (SELECT FROM child c WHERE c.is_busy)
    INTO doomed_ids, queues, is_unfinished;

    PERFORM queuety.announce(queue) FROM unnest(queues) queue;
    PERFORM queuety.announce(NULL) WHERE is_unfinished;
    PERFORM queuety.cancel_pending(doomed_ids) WHERE doomed_ids <> '{}';
END $$;

-- Above READ COMMITTED, a transaction cannot see edges that were committed after its snapshot, and so
-- may miss children. It leaves a 'new' edge from each parent to itself, which makes a worker look at
-- all of that parent's edges again.
CREATE OR REPLACE FUNCTION queuety.settle_again_if_unsure(parent_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        INSERT INTO queuety.dependency SELECT id, id, 'new', true FROM unnest(parent_ids) id
        ON CONFLICT DO NOTHING;
        PERFORM queuety.announce(NULL);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.release_children() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    parent_ids CONSTANT bigint[] := ARRAY(SELECT f.id FROM finished f);
BEGIN
    PERFORM FROM queuety.dependency d WHERE d.parent_id = ANY (parent_ids) AND d.state <> 'met'
    LIMIT 1;
    IF FOUND THEN
        PERFORM queuety.settle_children(parent_ids);
    END IF;
    PERFORM queuety.settle_again_if_unsure(parent_ids);
    RETURN NULL;
END $$;

IF installed_version < 1 THEN
    CREATE TRIGGER release_children AFTER INSERT ON queuety.history
    REFERENCING NEW TABLE AS finished FOR EACH STATEMENT EXECUTE FUNCTION queuety.release_children();
END IF;

CREATE OR REPLACE FUNCTION queuety.parents_of_new_edges(most int) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT d.parent_id FROM queuety.dependency d
    WHERE d.state = 'new' ORDER BY d.parent_id LIMIT most
$$;

-- Checks the edges that are 'new'. Returns whether none is left.
CREATE OR REPLACE FUNCTION queuety.settle_new_edges() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    parent_ids bigint[] := ARRAY(SELECT DISTINCT * FROM queuety.parents_of_new_edges(5000));
    held_ids bigint[];
    finished_ids bigint[];
BEGIN
    IF parent_ids = '{}' THEN
        RETURN true;
    ELSIF NOT pg_try_advisory_xact_lock(1903519097, 3) THEN  -- another worker is at it
        RETURN false;
    END IF;

    -- A parent that we can lock is not finishing just now. Its trigger has yet to run, and will see
    -- these edges.
    held_ids := ARRAY(
        SELECT j.id FROM queuety.job j WHERE j.id = ANY (parent_ids) FOR KEY SHARE SKIP LOCKED);
    UPDATE queuety.dependency d SET state = 'waiting'
    WHERE d.parent_id = ANY (held_ids) AND d.state = 'new';

    finished_ids := ARRAY(
        SELECT unnest(parent_ids) EXCEPT SELECT j.id FROM queuety.job j WHERE j.id = ANY (parent_ids));
    DELETE FROM queuety.dependency d WHERE d.parent_id = ANY (parent_ids) AND d.child_id = d.parent_id;
    PERFORM queuety.settle_children(finished_ids) WHERE finished_ids <> '{}';
    RETURN NOT EXISTS (SELECT FROM queuety.parents_of_new_edges(1));
END $$;
