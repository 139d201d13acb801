-- What a claim does with the directory before it visits lanes, and afterwards.

-- When each kind of work on the directory is first due, from `since` on.
CREATE OR REPLACE FUNCTION queuety.directory_front(
    queue_name text, level int, handler_lanes bigint[], since timestamptz,
    OUT arrival_at timestamptz, OUT gate_at timestamptz, OUT turn_at timestamptz
)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT
        (SELECT min(a.arrived_at) FROM queuety.arrival a
         WHERE a.queue = queue_name AND a.priority = level AND a.arrived_at >= since),
        (SELECT min(g.opens_at) FROM queuety.gate g
         WHERE g.queue = queue_name AND g.priority = level AND g.opens_at >= since AND g.opens_at < 'infinity'),
        (SELECT t.turn_at FROM queuety.next_turns(
            queue_name, level, handler_lanes, (NULL, since, NULL, 0)::queuety.turn, '9999-12-31Z', 1) t)
    INTO arrival_at, gate_at, turn_at;
END $$;

-- Brings the directory up to date. Open lanes then have their turn_at between `since` and `until`, which
-- are NULL if there is none.
--
-- The directory's tables are queues too, and gather dead entries at their fronts. They get a bookmark,
-- which is dropped before the worker sleeps; see bookmarks.sql.
CREATE OR REPLACE FUNCTION queuety.refresh_lanes(
    INOUT round queuety.claim_round, queue_name text, level int, OUT since timestamptz, OUT until timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 1000;
    key CONSTANT text := 'lanes ' || level || ' ' || queue_name;
    mark CONSTANT jsonb := queuety.valid_bookmark(round.cursor, key, round.at);
    began timestamptz := clock_timestamp();
    front record;
    arrivals tid[];
    has_old_turn boolean;
BEGIN
    since := coalesce((mark #>> '{}')::timestamptz, '-infinity');
    IF round.limited_lanes <> '{}' THEN
        IF round.cursor ? 'expired' THEN
            round := queuety.note_expired_jobs(
                round, queue_name, level, round.limited_lanes, (since, 0, NULL, NULL)::queuety.lane_entry);
            began := clock_timestamp();
        END IF;
        PERFORM queuety.note_handler_lanes(
            queue_name, level, round.limited_lanes, since, round.cursor -> 'expired' -> 'notes');
    END IF;
    front := queuety.directory_front(queue_name, level, round.plain_lanes || round.limited_lanes, since);
    -- The margin is for transactions that are about to commit.
    since := greatest(since, least(front.arrival_at, front.gate_at, front.turn_at, round.at) - interval '100 ms');
    round.cursor := queuety.move_bookmark(round.cursor, key, to_jsonb(since), mark, began, '0.5 ms');
    IF mark IS NOT NULL THEN
        round.lanes_marked_until :=
            least(round.lanes_marked_until, (round.cursor -> 'bookmarks' -> key ->> 'until')::timestamptz);
    END IF;
    IF (least(front.arrival_at, front.gate_at, front.turn_at) <= clock_timestamp()) IS NOT true
        AND front.arrival_at IS NULL
    THEN
        since := NULL;
        round.wake_at := least(round.wake_at, front.gate_at, front.turn_at);
        IF front.gate_at IS NOT NULL THEN
            round.is_blocked := round.is_blocked OR queuety.waits_for_groups(round, queue_name, level);
        END IF;
        RETURN;
    END IF;

    IF front.arrival_at IS NOT NULL THEN
        -- Folding costs far more for each lane than for each arrival, and a backlog of arrivals mostly
        -- repeats its lanes. IS TRUE keeps the planner from trading the hashed list for a nested loop.
        WITH oldest AS MATERIALIZED (
            SELECT a.ctid, a.lane, a.keeps_turn FROM queuety.arrival a
            WHERE a.queue = queue_name AND a.priority = level AND a.arrived_at >= since
            ORDER BY a.arrived_at LIMIT 10 * most)
        SELECT coalesce(array_agg(o.ctid), '{}'), bool_or(o.keeps_turn) INTO arrivals, has_old_turn FROM oldest o
        WHERE (o.lane IN (SELECT first.lane FROM oldest first LIMIT most)) IS TRUE;
        IF has_old_turn THEN  -- it may be behind the bookmark
            since := '-infinity';
            round.cursor := round.cursor #- ARRAY['bookmarks', key];
        END IF;
        IF NOT queuety.fold_arrivals(arrivals, round.at) OR cardinality(arrivals) >= most THEN
            round.is_contended := true;
        END IF;
    END IF;
    IF front.gate_at <= clock_timestamp() THEN
        round := queuety.open_gates(round, queue_name, level, since);
    ELSE
        round.wake_at := least(round.wake_at, front.gate_at);
    END IF;
    until := clock_timestamp();
END $$;

CREATE OR REPLACE FUNCTION queuety.waits_for_groups(round queuety.claim_round, queue_name text, level int)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    handler_lanes CONSTANT bigint[] := round.plain_lanes || round.limited_lanes;
BEGIN
    RETURN (SELECT true FROM queuety.gate g
        WHERE NOT g.is_window AND g.opens_at <> 'infinity' AND g.queue = queue_name AND g.priority = level
            AND g.handler_lane = ANY (handler_lanes) ORDER BY g.handler_lane LIMIT 1) IS NOT NULL;
END $$;

-- Notes when a claim that was left short should come back to these lanes. Those that it has served
-- itself have nothing more to give for now.
CREATE OR REPLACE FUNCTION queuety.note_next_turn(
    INOUT round queuety.claim_round, queue_name text, level int, since timestamptz, until timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    handler_lanes CONSTANT bigint[] := round.plain_lanes || round.limited_lanes;
    at CONSTANT timestamptz := round.at;
    gate_at timestamptz;
    turn_at timestamptz;
BEGIN
    SELECT
        (SELECT min(g.opens_at) FROM queuety.gate g
         WHERE g.queue = queue_name AND g.priority = level AND g.opens_at >= since AND g.opens_at < 'infinity'),
        (SELECT min(next.turn_at) FROM unnest(handler_lanes) own (lane), LATERAL (
            SELECT l.turn_at FROM queuety.lane l
            WHERE l.gate IS NULL AND l.queue = queue_name AND l.priority = level AND l.handler_lane = own.lane
                AND l.turn_at > at AND l.turn_at <= '9999-12-31Z'
                AND (l.first_at > at OR (l.turn_at > until AND l.changed_at <> at))
            ORDER BY l.turn_at LIMIT 1) next)
    INTO gate_at, turn_at;
    -- A gate that is still due has more lanes to let go, or another worker is at it.
    round.is_contended := round.is_contended OR coalesce(least(gate_at, turn_at) <= clock_timestamp(), false);
    round.wake_at := least(round.wake_at, turn_at, CASE WHEN gate_at > until THEN gate_at END);
    IF gate_at IS NOT NULL AND NOT round.is_blocked THEN
        round.is_blocked := queuety.waits_for_groups(round, queue_name, level);
    END IF;
END $$;
