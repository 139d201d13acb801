-- Gates, where lanes wait for a closed limit. A gate serves the lanes of one queue, priority and handler
-- that the same limit has refused. When its time comes it lets a few go, those that have waited
-- longest, and closes again as soon as one is refused. Any number of tenants can thus wait for a
-- shared window, and each opening costs the same.
--
-- A gate and the lanes at it change only under its limit's advisory lock.

-- The gate for a lane that a window, a group or a group's budget has refused. A lane that holds the
-- limit's reservation gets one of its own, since the others wait for it.
--
-- A reservation can lapse without a word, as when its holder's queue is paused. A lane that waits for
-- one is therefore looked at again, ever more rarely.
CREATE OR REPLACE FUNCTION queuety.parking_for(
    visit queuety.visit, level queuety.level, reason text, is_holder boolean, reserved_keys bigint[], units bigint,
    waited interval
) RETURNS queuety.parking
LANGUAGE plpgsql AS $$
DECLARE
    is_window CONSTANT boolean := reason = 'rate window';
    key CONSTANT bigint := CASE WHEN is_window THEN visit.window_lock_key ELSE visit.group_key END;
BEGIN
    RETURN (
        hashtextextended(concat_ws(' ', key, visit.handler_lane, level.priority,
            CASE WHEN is_holder THEN visit.lane END,
            CASE WHEN is_window THEN visit.rate_limit ELSE visit.group_limit END,
            CASE WHEN is_window THEN extract(epoch FROM visit.span) END, '/', level.queue) COLLATE "C", 0),
        key, visit.handler_lane,
        CASE WHEN key = ANY (reserved_keys) THEN clock_timestamp()
            + least(greatest(waited, '50 ms'), CASE WHEN is_window THEN least(visit.span, '1 min') ELSE '1 s' END) END,
        CASE WHEN is_window THEN visit.window_key END, visit.rate_limit, visit.span, units)::queuety.parking;
END $$;

-- Makes sure that these gates exist, and sets when they open. The claim has entered its windows.
--
-- A job that gives up its place in a group opens the group's gates, unless it cannot see them yet. So
-- such a gate also opens by itself: soon while it is new, and ever more rarely afterwards.
CREATE OR REPLACE FUNCTION queuety.close_gates(queue_name text, level int, parkings queuety.parking[], at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    now CONSTANT timestamptz := clock_timestamp();
BEGIN
    WITH closing AS MATERIALIZED (
        SELECT p.*, known.row_id, coalesce(least(p.until, CASE WHEN p.window_key IS NULL
            THEN now + least(greatest(4 * (now - known.created_at), '20 ms'), '1 min')
            ELSE queuety.window_has_room_at(p.window_key, p.rate_limit, p.span, p.units, at) END), now) AS opens_at
        FROM (SELECT DISTINCT ON (p.gate) p.* FROM unnest(parkings) p ORDER BY p.gate, p.units, p.until) p
        LEFT JOIN LATERAL (
            SELECT g.ctid AS row_id, g.created_at FROM queuety.gate g
            WHERE g.limit_key = p.limit_key AND g.id = p.gate ORDER BY g.changed_at DESC LIMIT 1) known ON true
    ), added AS (
        INSERT INTO queuety.gate
        SELECT c.gate, c.limit_key, c.handler_lane, c.opens_at, now, now, level, c.window_key IS NOT NULL, queue_name
        FROM closing c WHERE c.row_id IS NULL
    )
    UPDATE queuety.gate g SET opens_at = c.opens_at, changed_at = now FROM closing c
    WHERE g.ctid = c.row_id AND (g.opens_at <= now OR g.opens_at > c.opens_at);

    PERFORM queuety.lengthen_window(w.window_key, w.span)
    FROM (SELECT p.window_key, max(p.span) FROM unnest(parkings) p GROUP BY 1) w (window_key, span)
    WHERE w.window_key IS NOT NULL;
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
                AND g.opens_at < 'infinity'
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
