-- The order in which a claim visits queues and priorities.

-- A worker that lists its queues serves them strictly in that order. A worker of all queues serves
-- priorities in order, and within a priority its queues take turns.
CREATE OR REPLACE FUNCTION queuety.pick(INOUT round queuety.claim_round, queues text[])
LANGUAGE plpgsql AS $$
DECLARE
    queue_name text;
    level int := 3;
    lap record;
BEGIN
    IF queues IS NOT NULL THEN
        FOREACH queue_name IN ARRAY queues LOOP
            round := queuety.pick_listed_queue(round, queue_name);
            EXIT WHEN cardinality(round.picked) >= round.wanted;
        END LOOP;
        RETURN;
    END IF;

    IF round.cursor -> 'bookmarks' ? 'gaps' THEN
        round.cursor := queuety.refresh_gaps(round.cursor, round.at);
    END IF;
    WHILE level >= 0 AND cardinality(round.picked) < round.wanted LOOP
        lap := queuety.pick_lap(round, level);
        round := lap.round;
        level := lap.next_level;
    END LOOP;
END $$;

-- Every visit to a priority of a queue goes through here.
CREATE OR REPLACE FUNCTION queuety.pick_unless_paused(INOUT round queuety.claim_round, queue_name text, level int)
LANGUAGE plpgsql AS $$
DECLARE
    has_budget boolean;
BEGIN
    SELECT EXISTS (SELECT FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = queue_name) INTO has_budget
    WHERE NOT EXISTS (SELECT FROM queuety.paused_queue p WHERE p.queue = queue_name);
    IF FOUND THEN
        round := queuety.pick_level(round, queue_name, level, has_budget);
    END IF;
END $$;

-- The highest priority, up to this one, at which the queue has a ready job, due or not. The scan goes
-- backwards, and so seldom meets the dead entries that claims leave at the front of a lane.
CREATE OR REPLACE FUNCTION queuety.top_level(queue_name text, highest int) RETURNS SETOF int
LANGUAGE sql STABLE AS $$
    SELECT j.priority FROM queuety.job j
    WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = queue_name AND j.priority <= highest
    ORDER BY j.priority DESC LIMIT 1
$$;

-- Visits the priorities at which the queue has jobs. If dead entries make it slow to find those, it
-- visits all of them for a while, since pick_level has bookmarks to get past such entries.
CREATE OR REPLACE FUNCTION queuety.pick_listed_queue(INOUT round queuety.claim_round, queue_name text)
LANGUAGE plpgsql AS $$
DECLARE
    key CONSTANT text := 'levels of ' || queue_name;
    visits_all CONSTANT boolean := queuety.valid_bookmark(round.cursor, key, round.at) IS NOT NULL;
    level int := 3;
    began timestamptz;
BEGIN
    WHILE level >= 0 AND cardinality(round.picked) < round.wanted LOOP
        IF NOT visits_all THEN
            began := clock_timestamp();
            SELECT top INTO level FROM queuety.top_level(queue_name, level) top;
            IF clock_timestamp() - began >= '2 ms' THEN
                round.cursor := queuety.move_bookmark(round.cursor, key, 'true', NULL, began);
            END IF;
            EXIT WHEN level IS NULL;
        END IF;
        round := queuety.pick_unless_paused(round, queue_name, level);
        level := level - 1;
    END LOOP;
END $$;

-- Goes once round all queues at one priority, in order of name, until the claim is full. It starts after
-- the queue that last filled a claim at this priority. No priority between this one and next_level has
-- a job.
--
-- A stretch of queues that was costly and gave nothing is noted as a gap, which the next laps jump; see
-- queue_gaps.sql. Opening a budget takes a lock and a count of running jobs, so a claim that has opened
-- many passes those that are full.
CREATE OR REPLACE FUNCTION queuety.pick_lap(INOUT round queuety.claim_round, level int, OUT next_level int)
LANGUAGE plpgsql AS $$
DECLARE
    long_stretch CONSTANT int := 32;
    many_budgets CONSTANT int := 20;
    full_queues jsonb;
    turn_key CONSTANT text := 'queue at ' || level;
    last_served CONSTANT text := coalesce(round.cursor ->> turn_key, '');
    gap_starts text[];
    gap_ends text[];
    gap_stops text[];
    gap int;
    place text := last_served;  -- '' comes before every name
    has_wrapped boolean := false;
    next_queue text;
    top int;
    picked_at_start CONSTANT int := cardinality(round.picked);
    picked_before int;
    lanes_before int;
    step_began timestamptz;
    -- The queues since the last one that gave a job.
    stretch_start text := place;
    stretch_length int := 0;
    stretch_began timestamptz := clock_timestamp();
    stretch_time interval;
    lap_length int := 0;
    is_lap_over boolean;
BEGIN
    next_level := -1;
    IF round.cursor -> 'bookmarks' ? 'gaps' THEN
        SELECT * INTO gap_starts, gap_ends, gap_stops FROM queuety.gaps_at(round.cursor, level);
    END IF;
    LOOP
        step_began := clock_timestamp();
        gap := width_bucket(place, gap_starts);
        IF gap > 0 AND (place < gap_ends[gap]) IS NOT false THEN
            next_queue := least(gap_ends[gap], gap_stops[width_bucket(place, gap_stops) + 1]);
            top := level;
            next_level := level - 1;
            round.used_bookmark := true;
        ELSE
            SELECT found.queue, (SELECT * FROM queuety.top_level(found.queue, level)) INTO next_queue, top
            FROM (
                SELECT j.queue FROM queuety.job j
                WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue > place ORDER BY j.queue LIMIT 1) found;
            next_level := greatest(next_level, top - (top = level)::int);
            IF clock_timestamp() - step_began >= '2 ms' THEN  -- it has passed many dead entries
                round.cursor := queuety.note_gap(
                    round.cursor, level, place, next_queue, clock_timestamp() - step_began);
            END IF;
        END IF;

        is_lap_over := CASE WHEN has_wrapped THEN (next_queue <= last_served) IS NOT true
            ELSE next_queue IS NULL AND last_served = '' END;
        IF next_queue IS NOT NULL AND NOT is_lap_over THEN
            place := next_queue;
            lap_length := lap_length + 1;
            stretch_length := stretch_length + 1;
            CONTINUE WHEN top IS DISTINCT FROM level;
            IF round.budgets_opened >= many_budgets THEN
                full_queues := coalesce(full_queues, queuety.full_queues_to_pass(round.listed_queues IS NOT NULL));
                round.is_blocked := round.is_blocked OR full_queues ? place;
                CONTINUE WHEN full_queues ? place;
            END IF;
            stretch_time := clock_timestamp() - stretch_began;
            picked_before := cardinality(round.picked);
            lanes_before := round.lanes_left;
            round := queuety.pick_unless_paused(round, place, level);
            IF cardinality(round.picked) < round.wanted AND place = ANY (gap_stops) THEN
                round.cursor := queuety.drop_gap_stop(round.cursor, level, place);
            END IF;
            -- Queues may share a limit, or use up the lanes that a claim may visit. So the turn moves on
            -- even in a claim that ends short: past the first that gave a job, or to where the lanes ran out.
            IF (cardinality(round.picked) > picked_before AND picked_before = picked_at_start)
                OR (round.lanes_left <= 0 AND lanes_before > 0)
            THEN
                round.cursor := round.cursor || jsonb_build_object(turn_key, place);
            END IF;
            CONTINUE WHEN cardinality(round.picked) = picked_before AND picked_before < round.wanted;
        ELSE
            stretch_time := clock_timestamp() - stretch_began;
        END IF;

        IF stretch_length >= long_stretch THEN
            round.cursor := queuety.note_gap(round.cursor, level, stretch_start, next_queue, stretch_time);
        END IF;
        IF cardinality(round.picked) >= round.wanted THEN
            round.cursor := round.cursor || jsonb_build_object(turn_key, place);
            RETURN;
        END IF;
        EXIT WHEN is_lap_over;
        IF next_queue IS NULL THEN
            has_wrapped := true;
            place := '';
        END IF;
        stretch_start := place;
        stretch_length := 0;
        stretch_began := clock_timestamp();
    END LOOP;

    -- A later lap that jumps will not learn that the priorities below are empty.
    IF lap_length >= long_stretch THEN
        FOR empty_level IN next_level + 1 .. level - 1 LOOP
            round.cursor := queuety.note_gap(round.cursor, empty_level, '', NULL, '0');
        END LOOP;
    END IF;
END $$;

-- The queues that have a ready job, due or not. It costs one index descent for each.
CREATE OR REPLACE FUNCTION queuety.ready_queues() RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    queues text[] := '{}';
    latest text := '';
BEGIN
    LOOP
        SELECT j.queue INTO latest FROM queuety.job j
        WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue > latest ORDER BY j.queue LIMIT 1;
        EXIT WHEN NOT FOUND;
        queues := queues || latest;
    END LOOP;
    RETURN queues;
END $$;
