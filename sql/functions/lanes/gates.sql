-- Gates, where lanes wait for a closed limit. A gate serves the lanes of one queue, priority and handler
-- that the same limit has refused. When its time comes it lets a few go, those that have waited
-- longest, and closes again as soon as one is refused. Any number of tenants can thus wait for a
-- shared window, and each opening costs the same.
--
-- A gate changes, and a lane is parked at it, only under its limit's advisory lock.

-- The gate for a lane that a window, a group or a group's budget has refused. A lane that holds the
-- limit's reservation gets one of its own, since the others wait for it.
--
-- A reservation can lapse without a word, as when its holder's queue is paused. A lane that waits for
-- one is therefore looked at again, ever more rarely.
CREATE OR REPLACE FUNCTION queuety.parking_for(
    visit queuety.visit, level queuety.level, reason text, is_holder boolean, reserved_keys bigint[], units bigint,
    waiting_since timestamptz
) RETURNS queuety.parking
LANGUAGE plpgsql AS $$
DECLARE
    waited CONSTANT interval := clock_timestamp() - waiting_since;
    is_window CONSTANT boolean := reason = 'rate window';
    key CONSTANT bigint := CASE WHEN is_window THEN visit.window_lock_key ELSE visit.group_key END;
BEGIN
    RETURN (
        hashtextextended(concat_ws(' ', key, visit.handler_lane, level.priority,
            CASE WHEN is_holder THEN visit.lane END,
            CASE WHEN is_window THEN visit.rate_limit ELSE visit.group_limit END,
            CASE WHEN is_window THEN extract(epoch FROM visit.span) END, '/', level.queue) COLLATE "C", 0),
        key, visit.handler_lane, waiting_since,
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
        SELECT p.*, known.row_id, coalesce(known.created_at, now) AS created_at,
            coalesce(least(p.until, CASE WHEN p.window_key IS NULL
                THEN now + least(greatest(4 * (now - known.created_at), '20 ms'), '1 min')
                ELSE queuety.window_has_room_at(p.window_key, p.rate_limit, p.span, p.units, at) END), now) AS opens_at
        FROM (
            SELECT DISTINCT ON (p.gate) p.*, min(p.waiting_since) OVER (PARTITION BY p.gate) AS first_waiting
            FROM unnest(parkings) p ORDER BY p.gate, p.units, p.until
        ) p LEFT JOIN LATERAL (
            -- A gate that others have seen empty counts as new.
            SELECT g.ctid AS row_id,
                CASE WHEN isfinite(g.opens_at) OR g.xmin = pg_current_xact_id()::xid THEN g.created_at END AS created_at
            FROM queuety.gate g
            WHERE g.limit_key = p.limit_key AND g.id = p.gate ORDER BY g.changed_at DESC LIMIT 1) known ON true
    ), added AS (
        INSERT INTO queuety.gate
        SELECT c.gate, c.limit_key, c.handler_lane, c.opens_at, c.first_waiting, now, now, level,
            c.window_key IS NOT NULL, queue_name
        FROM closing c WHERE c.row_id IS NULL
    )
    UPDATE queuety.gate g
    SET opens_at = CASE WHEN g.opens_at <= now THEN c.opens_at ELSE least(g.opens_at, c.opens_at) END,
        first_waiting = least(g.first_waiting, c.first_waiting), created_at = c.created_at, changed_at = now
    FROM closing c
    WHERE g.ctid = c.row_id AND (g.opens_at <= now OR g.opens_at > c.opens_at OR g.first_waiting > c.first_waiting);

    PERFORM queuety.lengthen_window(w.window_key, w.span)
    FROM (SELECT p.window_key, max(p.span) FROM unnest(parkings) p GROUP BY 1) w (window_key, span)
    WHERE w.window_key IS NOT NULL;
END $$;

-- Lets about as many lanes go as the claim wants, from the gates whose time has come. They go in the
-- order in which they began to wait, and a little ahead of the open lanes, which were served more lately.
CREATE OR REPLACE FUNCTION queuety.open_gates(
    INOUT round queuety.claim_round, queue_name text, level int, since timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    now CONSTANT timestamptz := clock_timestamp();
    stamp CONSTANT timestamptz := round.at;
    most CONSTANT int := greatest(round.lanes_left / 3, 0);
    ours tid[];
    is_contended boolean;
    share int;
BEGIN
    SELECT coalesce(array_agg(due.ctid) FILTER (WHERE due.is_ours), '{}'), bool_and(due.is_ours) IS NOT true
    INTO ours, is_contended FROM (
        SELECT first.ctid, pg_try_advisory_xact_lock(first.limit_key) AS is_ours FROM (
            SELECT g.ctid, g.limit_key FROM queuety.gate g
            WHERE g.queue = queue_name AND g.priority = level AND g.opens_at BETWEEN since AND now
                AND g.opens_at < 'infinity'
            ORDER BY g.opens_at LIMIT most) first) due;
    round.is_contended := round.is_contended OR is_contended;
    round.lanes_left := round.lanes_left - cardinality(ours);
    share := greatest(4,
        least(round.wanted - cardinality(round.picked), round.lanes_left) / greatest(cardinality(ours), 1));

    WITH waiting AS MATERIALIZED (
        SELECT g.ctid AS gate_row, next.*, (
            SELECT true FROM queuety.lane l WHERE l.ctid = next.row_id AND next.place <= share
            FOR UPDATE SKIP LOCKED) IS NOT NULL AS is_let_go
        FROM queuety.gate g LEFT JOIN LATERAL (
            SELECT l.ctid AS row_id, l.waiting_since, row_number() OVER (ORDER BY l.waiting_since) AS place
            FROM (
                SELECT l.ctid, l.waiting_since FROM queuety.lane l
                WHERE l.gate = g.id AND l.waiting_since >= g.first_waiting ORDER BY l.waiting_since LIMIT share + 1) l
        ) next ON true WHERE g.ctid = ANY (ours)
    ), let_go AS (
        UPDATE queuety.lane l
        SET gate = NULL, turn_at = now - interval '50 ms' + w.place * interval '1 us', changed_at = stamp
        FROM (SELECT w.row_id, row_number() OVER (ORDER BY w.waiting_since) AS place FROM waiting w WHERE w.is_let_go) w
        WHERE l.ctid = w.row_id
    )
    UPDATE queuety.gate g
    SET first_waiting = coalesce(w.next, 'infinity'), changed_at = now,
        opens_at = CASE WHEN w.next IS NULL THEN 'infinity' ELSE g.opens_at END
    FROM (SELECT w.gate_row, min(w.waiting_since) FILTER (WHERE NOT w.is_let_go) FROM waiting w GROUP BY 1)
        w (gate_row, next)
    WHERE g.ctid = w.gate_row;
END $$;
