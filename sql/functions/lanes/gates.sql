-- Gates, where lanes wait for a closed limit. A gate serves the lanes of one queue, priority and handler
-- that the same limit has refused. When its time comes it lets a few go, those that have waited
-- longest, and closes again as soon as one is refused. Any number of tenants can thus wait for a
-- shared window, and each opening costs the same.
--
-- A gate and the lanes at it change only under its limit's advisory lock.

-- Makes sure that the gates of these parked lanes exist, and open at the lanes' turn_at.
--
-- A job that gives up its place in a group opens the group's gates, unless it cannot see them yet. So
-- such a gate also opens by itself: soon while it is new, and ever more rarely afterwards.
CREATE OR REPLACE FUNCTION queuety.close_gates(
    queue_name text, level int, changes queuety.lane_change[], row_ids tid[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    now CONSTANT timestamptz := clock_timestamp();
BEGIN
    WITH closing AS MATERIALIZED (
        SELECT c.*, known.row_id, CASE WHEN c.is_window THEN c.until ELSE least(
            c.until, now + least(greatest(4 * (now - known.created_at), '20 ms'), '1 min')) END AS opens_at
        FROM (
            SELECT c.gate, c.limit_key, c.is_window, min(c.turn_at) AS until, min(c.ordinality) AS first
            FROM unnest(changes) WITH ORDINALITY c WHERE c.gate IS NOT NULL GROUP BY 1, 2, 3
        ) c LEFT JOIN LATERAL (
            SELECT g.ctid AS row_id, g.created_at FROM queuety.gate g
            WHERE g.limit_key = c.limit_key AND g.id = c.gate ORDER BY g.changed_at DESC LIMIT 1) known ON true
    ), added AS (
        INSERT INTO queuety.gate
        SELECT c.gate, c.limit_key, (SELECT l.handler_lane FROM queuety.lane l WHERE l.ctid = row_ids[c.first]),
            c.opens_at, now, now, level, c.is_window, queue_name
        FROM closing c WHERE c.row_id IS NULL
    )
    UPDATE queuety.gate g SET opens_at = c.opens_at, changed_at = now FROM closing c
    WHERE g.ctid = c.row_id AND (g.opens_at <= now OR g.opens_at > c.opens_at);
END $$;

-- Lets about `wanted` lanes go from the gates whose time has come. They go a little ahead of the open
-- lanes, which have been served more lately.
CREATE OR REPLACE FUNCTION queuety.open_gates(
    queue_name text, level int, since timestamptz, stamp timestamptz, wanted int
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    now CONSTANT timestamptz := clock_timestamp();
    ours CONSTANT tid[] := ARRAY(
        SELECT due.ctid FROM (
            SELECT g.ctid, g.limit_key FROM queuety.gate g
            WHERE g.queue = queue_name AND g.priority = level AND g.opens_at BETWEEN since AND now
            ORDER BY g.opens_at LIMIT 100) due
        WHERE pg_try_advisory_xact_lock(due.limit_key));
    share CONSTANT int := greatest(4, wanted / greatest(cardinality(ours), 1));
BEGIN
    WITH waiting AS MATERIALIZED (
        SELECT g.ctid AS gate_row, ARRAY(
            SELECT l.ctid FROM queuety.lane l WHERE l.gate = g.id ORDER BY l.waiting_since LIMIT share + 1) AS lanes
        FROM queuety.gate g WHERE g.ctid = ANY (ours)
    ), leaving AS MATERIALIZED (
        SELECT w.gate_row, next.row_id, next.place, (
            SELECT true FROM queuety.lane l WHERE l.ctid = next.row_id AND next.place <= share
            FOR UPDATE SKIP LOCKED) IS NOT NULL AS is_let_go
        FROM waiting w, unnest(w.lanes) WITH ORDINALITY AS next (row_id, place)
    ), let_go AS (
        UPDATE queuety.lane l
        SET gate = NULL, turn_at = now - interval '50 ms' + n.place * interval '1 us', changed_at = stamp
        FROM leaving n WHERE l.ctid = n.row_id AND n.is_let_go
    )
    UPDATE queuety.gate g SET opens_at = 'infinity', changed_at = now WHERE g.ctid = ANY (ARRAY(
        SELECT w.gate_row FROM waiting w EXCEPT SELECT n.gate_row FROM leaving n WHERE NOT n.is_let_go));
END $$;
