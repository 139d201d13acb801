-- Settling an edge means releasing or cancelling its child, once its parent has ended.
--
-- A dispatch does not lock the parent, since the parent's worker would then wait for a user's
-- transaction. So a parent can finish before its edge is committed, and the trigger that releases
-- children does not see that edge. Every edge therefore starts as 'new'. After the commit a worker
-- marks it 'waiting', and then looks at the parent once more. An edge is 'met' once its child need no
-- longer wait for that parent.
--
-- One call settles at most 1,000 edges, and waits for no lock. It leaves the rest in
-- queuety.edge_range, where each row stands for one parent's edges to a range of child ids.

-- Returns 'completed', 'cancelled', 'buried' or 'unfinished', or NULL if another transaction is
-- changing that just now.
--
-- The last two can change, so for those it locks the row that would. Whoever makes that change later
-- is then sure to see the edges that we see.
CREATE OR REPLACE FUNCTION queuety.lock_parent(parent bigint) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    -- One statement has one snapshot, so a job that is moving between tables is found in one of them.
    RETURN CASE
        WHEN EXISTS (SELECT FROM queuety.job j WHERE j.id = parent) THEN (
            SELECT 'unfinished' FROM queuety.job j WHERE j.id = parent FOR KEY SHARE SKIP LOCKED)
        WHEN EXISTS (SELECT FROM queuety.missing_result m WHERE m.job_id = parent AND m.loss IS NULL) THEN (
            SELECT 'unfinished' FROM queuety.missing_result m WHERE m.job_id = parent AND m.loss IS NULL
            LIMIT 1 FOR SHARE SKIP LOCKED)
        WHEN (SELECT h.status FROM queuety.history h WHERE h.id = parent) = 'buried' THEN (
            SELECT h.status FROM queuety.history h WHERE h.id = parent FOR KEY SHARE SKIP LOCKED)
        ELSE coalesce(
            (SELECT h.status FROM queuety.history h WHERE h.id = parent),
            (SELECT 'cancelled' FROM queuety.purged_failure p WHERE p.job_id = parent),
            'completed') END;
END $$;

-- Marks these edges as met, and lets their children wait for one parent less. The caller has locked
-- the edges and the children.
CREATE OR REPLACE FUNCTION queuety.meet_edges(row_ids tid[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    queues text[];
BEGIN
    WITH marked AS (
        UPDATE queuety.dependency d SET state = 'met' WHERE d.ctid = ANY (row_ids) RETURNING d.child_id
    ), met AS (
        SELECT m.child_id, count(*) FROM marked m GROUP BY m.child_id
    ), released AS (
        UPDATE queuety.job j
        SET waiting_for = j.waiting_for
            - ((SELECT jsonb_object_agg(m.child_id, m.count) FROM met m) -> j.id::text)::int
        WHERE j.id = ANY (ARRAY(SELECT m.child_id FROM met m))
        RETURNING j.queue, j.waiting_for
    )
    SELECT ARRAY(SELECT DISTINCT r.queue FROM released r WHERE r.waiting_for = 0) INTO queues;
    PERFORM queuety.announce(queue) FROM unnest(queues) queue;
END $$;

-- Settles the 'waiting' edges in these ranges, and stores ranges for those that it must leave.
--
-- It returns the children that are to be cancelled, and leaves their edges for later too. If it
-- cancelled them itself, the trigger would call it again for each generation, without any bound.
CREATE OR REPLACE FUNCTION queuety.settle_ranges(ranges queuety.edge_range[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 1000;
    met_rows tid[];
    doomed_ids bigint[];
    wakes_workers boolean;
BEGIN
    WITH seen AS MATERIALIZED (
        SELECT r.ordinality AS position, r.tries, edge.* FROM unnest(ranges) WITH ORDINALITY r, LATERAL (
            SELECT d.* FROM queuety.dependency d
            WHERE d.parent_id = r.parent_id AND d.child_id BETWEEN r.first_child AND r.last_child
            ORDER BY d.child_id LIMIT most) edge
        LIMIT most
    ), parent AS MATERIALIZED (
        SELECT jsonb_object_agg(p.id, queuety.lock_parent(p.id)) AS statuses
        FROM (SELECT DISTINCT s.parent_id FROM seen s WHERE s.state = 'waiting') p (id)
    ), due AS MATERIALIZED (
        SELECT s.*, status, child.is_pending,
            status = 'cancelled' AND NOT s.any_outcome AND child.is_pending AS is_doomed
        FROM seen s, LATERAL (SELECT (SELECT statuses FROM parent) ->> s.parent_id::text) p (status),
            LATERAL (SELECT (SELECT true FROM queuety.job j WHERE j.id = s.child_id) IS NOT NULL OFFSET 0)
                child (is_pending)
        WHERE s.state = 'waiting' AND (status IS NULL OR status IN ('completed', 'cancelled')
            OR (status = 'buried' AND s.any_outcome))
    ), tried AS MATERIALIZED (
        -- row_id is NULL for an edge that cannot be met now.
        SELECT e.*, CASE
            WHEN e.status IS NULL OR e.is_doomed THEN NULL
            WHEN e.is_pending AND (
                SELECT true FROM queuety.job j WHERE j.id = e.child_id FOR UPDATE SKIP LOCKED) IS NULL
                THEN NULL
            ELSE (
                SELECT d.ctid FROM queuety.dependency d
                WHERE (d.parent_id, d.child_id) = (e.parent_id, e.child_id) AND d.state <> 'met'
                FOR UPDATE SKIP LOCKED) END AS row_id
        FROM due e
    ), reached AS (
        SELECT s.position, s.child_id FROM seen s WHERE (SELECT count(*) FROM seen) = most
        ORDER BY s.position DESC, s.child_id DESC LIMIT 1
    ), left_over AS (
        INSERT INTO queuety.edge_range
        SELECT t.parent_id, min(t.child_id), max(t.child_id), t.tries + 1, queuety.next_try_at(t.tries)
        FROM tried t WHERE t.row_id IS NULL GROUP BY t.position, t.parent_id, t.tries
        UNION ALL
        SELECT r.parent_id,
            CASE WHEN r.ordinality = reached.position THEN reached.child_id + 1 ELSE r.first_child END,
            r.last_child, r.tries, statement_timestamp()
        FROM reached, unnest(ranges) WITH ORDINALITY r WHERE r.ordinality >= reached.position
        RETURNING tries
    )
    SELECT array_agg(t.row_id) FILTER (WHERE t.row_id IS NOT NULL),
        array_agg(t.child_id) FILTER (WHERE t.is_doomed),
        EXISTS (SELECT FROM left_over l WHERE l.tries <= 1) OR EXISTS (SELECT FROM seen s WHERE s.state = 'new')
    INTO met_rows, doomed_ids, wakes_workers FROM tried t;

    PERFORM queuety.meet_edges(met_rows) WHERE met_rows IS NOT NULL;
    PERFORM queuety.announce(NULL) WHERE wakes_workers;
    RETURN doomed_ids;
END $$;

CREATE OR REPLACE FUNCTION queuety.all_edges_of(parent bigint) RETURNS queuety.edge_range
LANGUAGE sql STABLE AS $$
    SELECT parent, -9223372036854775807, 9223372036854775807, 0, statement_timestamp()
$$;

CREATE OR REPLACE FUNCTION queuety.settle_children(parent_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.dependency d WHERE d.parent_id = ANY (parent_ids) LIMIT 1;
    IF FOUND THEN
        PERFORM queuety.settle_ranges(ARRAY(
            SELECT queuety.all_edges_of(id) FROM unnest(parent_ids) id
            WHERE (SELECT true FROM queuety.dependency d WHERE d.parent_id = id LIMIT 1)));
    END IF;
END $$;

-- Above READ COMMITTED, a transaction cannot see edges that were committed after its snapshot, and so
-- may miss children. It leaves all of these parents' edges for a worker to look at again.
CREATE OR REPLACE FUNCTION queuety.settle_again_if_unsure(parent_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        INSERT INTO queuety.edge_range SELECT r.* FROM unnest(parent_ids) id, queuety.all_edges_of(id) r;
        PERFORM queuety.announce(NULL);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.release_children() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    parent_ids CONSTANT bigint[] := ARRAY(SELECT f.id FROM finished f);
BEGIN
    PERFORM queuety.settle_children(parent_ids);
    PERFORM queuety.settle_again_if_unsure(parent_ids);
    RETURN NULL;
END $$;

IF installed_version < 1 THEN
    CREATE TRIGGER release_children AFTER INSERT ON queuety.history
    REFERENCING NEW TABLE AS finished FOR EACH STATEMENT EXECUTE FUNCTION queuety.release_children();
END IF;

-- Marks some 'new' edges as 'waiting'. Returns the ranges of those whose parent may have ended.
CREATE OR REPLACE FUNCTION queuety.take_new_edges() RETURNS queuety.edge_range[]
LANGUAGE plpgsql AS $$
DECLARE
    ranges queuety.edge_range[];
BEGIN
    WITH taken AS (
        UPDATE queuety.dependency d SET state = 'waiting' WHERE d.ctid = ANY (ARRAY(
            SELECT fresh.ctid FROM queuety.dependency fresh WHERE fresh.state = 'new'
            ORDER BY fresh.parent_id LIMIT 1000 FOR UPDATE SKIP LOCKED))
        RETURNING d.parent_id, d.child_id
    ), by_parent AS (
        SELECT t.parent_id, min(t.child_id) AS first_child, max(t.child_id) AS last_child,
            -- Schema version 1 stored an edge from a job to itself to stand for all of its edges.
            bool_or(t.child_id = t.parent_id) AS is_for_all
        FROM taken t GROUP BY t.parent_id
    )
    SELECT array_agg(CASE WHEN p.is_for_all THEN queuety.all_edges_of(p.parent_id)
        ELSE (p.parent_id, p.first_child, p.last_child, 0, NULL)::queuety.edge_range END)
    INTO ranges FROM by_parent p
    -- A parent that we can lock has not finished, and its trigger will see these edges as 'waiting'.
    WHERE (SELECT true FROM queuety.job j WHERE j.id = p.parent_id FOR KEY SHARE SKIP LOCKED) IS NULL;
    RETURN ranges;
END $$;

-- One step of the work on edges that are new, or that earlier calls have left.
CREATE OR REPLACE FUNCTION queuety.settle_left_edges() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ranges queuety.edge_range[] := queuety.take_new_edges();
    doomed_ids bigint[];
BEGIN
    WITH taken AS (
        DELETE FROM queuety.edge_range r WHERE r.ctid = ANY (ARRAY(
            SELECT due.ctid FROM queuety.edge_range due WHERE due.due_at <= statement_timestamp()
            ORDER BY due.due_at LIMIT 200 FOR UPDATE SKIP LOCKED))
        RETURNING r
    )
    -- Those that have been tried least go first, so that locked edges cannot crowd out the others.
    SELECT ranges || array_agg(t.r ORDER BY (t.r).tries) INTO ranges FROM taken t;
    IF ranges IS NOT NULL THEN
        doomed_ids := queuety.settle_ranges(ranges);
        PERFORM queuety.start_cancelling(doomed_ids) WHERE doomed_ids IS NOT NULL;
    END IF;
END $$;
