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
    limited_ids bigint[];
BEGIN
    WITH marked AS (
        UPDATE queuety.dependency d SET state = 'met' WHERE d.ctid = ANY (row_ids) RETURNING d.child_id
    ), met AS (
        SELECT m.child_id, count(*) FROM marked m GROUP BY m.child_id
    ), released AS (
        UPDATE queuety.job j
        -- It would fall below 0 only for an edge that an earlier job with this id has left.
        SET waiting_for = greatest(0, j.waiting_for
            - ((SELECT jsonb_object_agg(m.child_id, m.count) FROM met m) -> j.id::text)::int)
        WHERE j.id = ANY (ARRAY(SELECT m.child_id FROM met m))
        RETURNING j.id, j.lane, j.queue, j.waiting_for
    )
    SELECT ARRAY(SELECT DISTINCT r.queue FROM released r WHERE r.waiting_for = 0),
        (SELECT array_agg(r.id) FROM released r WHERE r.waiting_for = 0 AND r.lane < 0)
    INTO queues, limited_ids;
    PERFORM queuety.note_arrivals(limited_ids) WHERE limited_ids IS NOT NULL;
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
    cancelled_parents bigint[];  -- one for each of doomed_ids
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
        SELECT s.*, status = 'cancelled' AND NOT s.any_outcome AND child.is_pending AS is_doomed,
            -- It is NULL if the parent, the child or the edge is locked.
            CASE WHEN status IS NULL THEN NULL
                WHEN child.is_pending AND (
                    SELECT true FROM queuety.job j WHERE j.id = s.child_id FOR UPDATE SKIP LOCKED) IS NULL
                    THEN NULL
                ELSE (
                    SELECT d.ctid FROM queuety.dependency d
                    WHERE (d.parent_id, d.child_id) = (s.parent_id, s.child_id) AND d.state <> 'met'
                    FOR UPDATE SKIP LOCKED) END AS row_id
        FROM seen s, LATERAL (SELECT (SELECT statuses FROM parent) ->> s.parent_id::text) p (status),
            LATERAL (SELECT (SELECT true FROM queuety.job j WHERE j.id = s.child_id) IS NOT NULL OFFSET 0)
                child (is_pending)
        WHERE s.state = 'waiting' AND (status IS NULL OR status IN ('completed', 'cancelled')
            OR (status = 'buried' AND s.any_outcome))
    ), reached AS (
        SELECT s.position, s.child_id FROM seen s WHERE (SELECT count(*) FROM seen) = most
        ORDER BY s.position DESC, s.child_id DESC LIMIT 1
    ), left_over AS (
        INSERT INTO queuety.edge_range
        SELECT e.parent_id, min(e.child_id), max(e.child_id), e.tries + bool_or(e.row_id IS NULL)::int,
            queuety.next_try_at(e.tries, (SELECT count(*) FROM due locked WHERE locked.row_id IS NULL))
        FROM due e WHERE e.row_id IS NULL OR e.is_doomed GROUP BY e.position, e.parent_id, e.tries
        UNION ALL
        SELECT r.parent_id,
            CASE WHEN r.ordinality = reached.position THEN reached.child_id + 1 ELSE r.first_child END,
            r.last_child, r.tries, statement_timestamp()
        FROM reached, unnest(ranges) WITH ORDINALITY r WHERE r.ordinality >= reached.position
        RETURNING tries
    )
    SELECT array_agg(e.row_id) FILTER (WHERE NOT e.is_doomed), array_agg(e.child_id) FILTER (WHERE e.is_doomed),
        array_agg(e.parent_id) FILTER (WHERE e.is_doomed),
        EXISTS (SELECT FROM left_over l WHERE l.tries <= 1) OR EXISTS (SELECT FROM seen s WHERE s.state = 'new')
    INTO met_rows, doomed_ids, cancelled_parents, wakes_workers FROM due e WHERE e.row_id IS NOT NULL;

    PERFORM queuety.meet_edges(met_rows) WHERE met_rows IS NOT NULL;
    IF doomed_ids IS NOT NULL THEN
        PERFORM queuety.blame_expired_parents(cancelled_parents, doomed_ids);
    END IF;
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

-- Marks some 'new' edges as 'waiting'. Returns a range for each whose parent may have ended.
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
    ), running AS MATERIALIZED (
        -- A parent that we can lock has not finished, and its trigger will see these edges as 'waiting'.
        SELECT ARRAY(
            SELECT j.id FROM queuety.job j WHERE j.id = ANY (ARRAY(SELECT t.parent_id FROM taken t))
            FOR KEY SHARE SKIP LOCKED) AS ids
    )
    -- Schema version 1 stored an edge from a job to itself to stand for all of its edges.
    SELECT array_agg(CASE WHEN t.child_id = t.parent_id THEN queuety.all_edges_of(t.parent_id)
        ELSE (t.parent_id, t.child_id, t.child_id, 0, NULL)::queuety.edge_range END)
    INTO ranges FROM taken t WHERE t.parent_id NOT IN (SELECT unnest(r.ids) FROM running r);
    RETURN ranges;
END $$;

-- Deletes and returns the ranges that are due, until they have about as many edges as one call settles.
CREATE OR REPLACE FUNCTION queuety.take_due_ranges() RETURNS queuety.edge_range[]
LANGUAGE plpgsql AS $$
DECLARE
    due record;
    ranges queuety.edge_range[];
    row_ids tid[];
    edges bigint := 0;
BEGIN
    FOR due IN
        SELECT r.ctid, r FROM queuety.edge_range r WHERE r.due_at <= statement_timestamp()
        ORDER BY r.due_at LIMIT 500 FOR UPDATE SKIP LOCKED
    LOOP
        ranges := ranges || due.r;
        row_ids := row_ids || due.ctid;
        edges := edges + (SELECT count(*) FROM (
            SELECT FROM queuety.dependency d
            WHERE d.parent_id = (due.r).parent_id AND d.child_id BETWEEN (due.r).first_child AND (due.r).last_child
            LIMIT 1000) some_edges);
        EXIT WHEN edges >= 1000;
    END LOOP;
    DELETE FROM queuety.edge_range r WHERE r.ctid = ANY (row_ids);
    RETURN ranges;
END $$;

-- One step of the work on edges that are new, or that earlier calls have left. Returns whether it found any
-- whose parent may have ended.
CREATE OR REPLACE FUNCTION queuety.settle_some_edges() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    ranges queuety.edge_range[] := queuety.take_new_edges();
    doomed_ids bigint[];
BEGIN
    ranges := queuety.take_due_ranges() || ranges;
    IF ranges IS NOT NULL THEN
        doomed_ids := queuety.settle_ranges(ranges);
        PERFORM queuety.cancel_step(doomed_ids) WHERE doomed_ids IS NOT NULL;
    END IF;
    RETURN ranges IS NOT NULL;
END $$;
