-- Picking from one priority of one queue where groups, rate windows or budgets apply.
--
-- Limited and plain jobs share a claim by their due times. Which limited lanes get those places is
-- decided by turn, so a tenant's new job takes the place of another's old one.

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
    began CONSTANT timestamptz := clock_timestamp();
    front record;
    arrivals tid[];
BEGIN
    since := coalesce((mark #>> '{}')::timestamptz, '-infinity');
    IF round.limited_lanes <> '{}' THEN
        PERFORM queuety.note_handler_lanes(queue_name, level, round.limited_lanes, since);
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
        arrivals := ARRAY(
            SELECT a.ctid FROM queuety.arrival a
            WHERE a.queue = queue_name AND a.priority = level AND a.arrived_at >= since ORDER BY a.arrived_at LIMIT most);
        IF NOT queuety.fold_arrivals(arrivals, round.at) OR cardinality(arrivals) = most THEN
            round.is_contended := true;
        END IF;
    END IF;
    IF front.gate_at <= clock_timestamp() THEN
        PERFORM queuety.open_gates(queue_name, level, since, round.at,
            least(round.wanted - cardinality(round.picked), round.lanes_left));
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

-- Picks from one batch of lanes.
CREATE OR REPLACE FUNCTION queuety.serve_lanes(
    INOUT round queuety.claim_round, INOUT level queuety.level, row_ids tid[], looks_first boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    -- Some dead entries are usual: those of the jobs that have finished since the last claim or two.
    usual_dead CONSTANT bigint := queuety.dead_entries_read('queuety.job_by_held_group') + 20 + 10 * cardinality(row_ids);
    picked_before CONSTANT int := cardinality(round.picked);
    wanted int;
    visits queuety.visit[];
    step record;
    states record;
BEGIN
    IF NOT looks_first THEN
        step := queuety.admit_simple_lanes(round, level, row_ids);
        round := step.round;
        level := step.level;
        row_ids := step.row_ids;
    END IF;

    wanted := level.most - cardinality(round.picked);
    IF row_ids <> '{}' AND wanted > 0 THEN
        visits := queuety.visit_lanes(round, level.queue, level.priority, row_ids,
            (wanted - 1) / least(cardinality(row_ids), wanted) + 1, looks_first);
        SELECT count(*) FILTER (WHERE v.state = 'ready') AS ready, count(*) FILTER (WHERE v.state = 'full') AS full,
            count(*) FILTER (WHERE v.state = 'contended') AS contended
        INTO states FROM unnest(visits) v;
        round.lanes_left := round.lanes_left - states.ready;
        level.contended_lanes := level.contended_lanes + states.contended;
        round.is_blocked := round.is_blocked OR states.full > 0;
        round.is_contended := round.is_contended OR states.contended > 0 OR cardinality(visits) < cardinality(row_ids);
        IF cardinality(visits) > states.full + states.contended THEN
            step := queuety.admit(round, level, visits);
            round := step.round;
            level := step.level;
        END IF;
    END IF;

    IF queuety.dead_entries_read('queuety.job_by_held_group') > usual_dead + 3 * (cardinality(round.picked) - picked_before)
    THEN
        round.listed_groups := round.listed_groups || ARRAY(
            SELECT v.group_name FROM unnest(visits) v WHERE v.state = 'ready' AND v.group_key IS NOT NULL
            UNION ALL
            SELECT (SELECT queuety.settings_of(j) ->> 'concurrency_group' FROM queuety.job j WHERE j.ctid = p.row_id)
            FROM unnest(round.picked[picked_before + 1:]) p);
    END IF;
END $$;

-- Visits the open lanes in batches, and then again those that have more to give.
CREATE OR REPLACE FUNCTION queuety.take_turns(
    INOUT round queuety.claim_round, INOUT level queuety.level, since timestamptz, until timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    handler_lanes CONSTANT bigint[] := round.plain_lanes || round.limited_lanes;
    plain_jobs CONSTANT queuety.lane_entry[] := level.plain_jobs;
    reached queuety.turn := (NULL, since, NULL, 0);
    is_lap_over boolean := false;
    least_batch int := 1;
    visited int := 0;
    wanted int;
    size int;
    credit int;
    turns queuety.turn[];
    row_ids tid[];
    step record;
BEGIN
    FOR batch IN 1 .. 20 LOOP
        wanted := level.most - cardinality(round.picked);
        IF wanted <= 0 OR level.is_closed OR (is_lap_over AND level.again IS NULL) THEN
            RETURN;
        END IF;
        EXIT WHEN NOT is_lap_over AND (round.lanes_left <= 0 OR visited >= 2000 OR level.contended_lanes >= 100);

        IF is_lap_over THEN
            row_ids := level.again;
            level.again := NULL;
        ELSE
            size := least(greatest(wanted, least_batch, CASE WHEN plain_jobs <> '{}' THEN 20 END), round.lanes_left);
            turns := ARRAY(SELECT t FROM queuety.next_turns(level.queue, level.priority, handler_lanes, reached, until, size) t);
            is_lap_over := cardinality(turns) < size;
            CONTINUE WHEN turns = '{}';
            IF plain_jobs <> '{}' THEN
                -- While lanes take turns, plain jobs get one place in eight, however new they are.
                IF batch = 1 AND cardinality(turns) > 1 THEN
                    credit := coalesce((round.cursor -> 'plain_credit')::int, 0) + wanted;
                    round.cursor := round.cursor || jsonb_build_object('plain_credit', credit % 8);
                    level.most := level.most - least(credit / 8, cardinality(plain_jobs));
                    level.is_outranked := credit >= 8;
                END IF;
                size := queuety.places_by_age(turns, plain_jobs[:round.wanted - cardinality(round.picked)],
                    round.wanted - cardinality(round.picked));
                level.entitled := cardinality(round.picked) + size;
                IF size < least(cardinality(turns), wanted) THEN
                    level.is_outranked := true;
                    is_lap_over := size = 0;
                    CONTINUE WHEN size = 0;
                END IF;
                size := greatest(size, least_batch);
                is_lap_over := is_lap_over AND size >= cardinality(turns);
                turns := turns[:size];
            END IF;
            reached := turns[cardinality(turns)];
            row_ids := ARRAY(SELECT t.row_id FROM unnest(turns) t);
        END IF;

        visited := visited + cardinality(row_ids);
        step := queuety.serve_lanes(round, level, row_ids, least_batch > 20);
        round := step.round;
        level := step.level;
        least_batch := least(least_batch * 4 + 4, 500);
    END LOOP;

    -- It has done as much as one claim may. If that gave it jobs, no later one may overtake the rest.
    IF level.most > cardinality(round.picked) THEN
        level.is_unfinished := true;
    END IF;
END $$;

-- How many of these lanes' first jobs are among the `wanted` oldest, when counted with the plain jobs.
CREATE OR REPLACE FUNCTION queuety.places_by_age(turns queuety.turn[], plain_jobs queuety.lane_entry[], wanted int)
RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT count(*) FILTER (WHERE oldest.is_lane) FROM (
            SELECT t.first_at, t.first_id, true FROM unnest(turns) t
            UNION ALL
            SELECT p.available_at, p.id, false FROM unnest(plain_jobs) p
            ORDER BY 1, 2 LIMIT wanted) oldest (at, id, is_lane));
END $$;

CREATE OR REPLACE FUNCTION queuety.pick_with_limits(
    INOUT round queuety.claim_round, queue_name text, priority int, plain_jobs queuety.lane_entry[],
    has_budget boolean, has_lanes boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    picked_before CONSTANT int := cardinality(round.picked);
    level queuety.level;
    since timestamptz;
    until timestamptz;
    step record;
BEGIN
    level.queue := queue_name;
    level.priority := priority;
    level.plain_jobs := plain_jobs;
    level.queue_units := 0;
    level.most := round.wanted;
    level.entitled := CASE WHEN plain_jobs = '{}' THEN round.wanted ELSE 0 END;
    level.locked_lanes := 0;
    level.contended_lanes := 0;
    IF has_lanes THEN
        step := queuety.refresh_lanes(round, queue_name, priority);
        round := step.round;
        since := step.since;
        until := step.until;
    END IF;
    IF has_budget AND (since IS NOT NULL OR plain_jobs <> '{}') THEN
        step := queuety.open_queue_budget(round, level);
        round := step.round;
        level := step.level;
        IF level.is_closed THEN
            RETURN;
        END IF;
    END IF;

    -- The second try is for when the plain jobs that went first could not be picked after all.
    FOR try IN 1 .. 2 LOOP
        IF since IS NOT NULL THEN
            step := queuety.take_turns(round, level, since, until);
            round := step.round;
            level := step.level;
            IF (level.cut_at).id IS NOT NULL OR (level.is_unfinished AND cardinality(round.picked) > picked_before) THEN
                round.wanted := least(round.wanted, cardinality(round.picked) + greatest(
                    least((cardinality(round.picked) - picked_before) / 8, cardinality(level.plain_jobs)),
                    (SELECT count(*) FROM unnest(level.plain_jobs) p WHERE (p.available_at, p.id) < (
                        SELECT e.available_at, e.id FROM unnest(round.picked[picked_before + 1:] || level.cut_at) e
                        WHERE e.id IS NOT NULL ORDER BY 1 DESC, 2 DESC LIMIT 1))));
            ELSIF level.is_unfinished THEN
                round.is_contended := true;
            END IF;
        END IF;
        EXIT WHEN level.plain_jobs = '{}';
        IF level.queue_budget IS NULL THEN
            round := queuety.pick_plain(round, queue_name, priority, plain_jobs);
        ELSE
            step := queuety.pick_plain_in_budget(round, level);
            round := step.round;
            level := step.level;
        END IF;
        EXIT WHEN level.is_outranked IS NOT true OR cardinality(round.picked) >= round.wanted;
        level.plain_jobs := '{}';
        level.most := round.wanted;
        level.entitled := round.wanted;
        level.is_closed := NULL;
        -- Lanes that were served and then gave way are at the back now, beyond this claim's reach.
        round.is_contended := round.is_contended OR cardinality(round.picked) > picked_before;
    END LOOP;

    IF level.queue_budget IS NOT NULL THEN
        round := queuety.close_queue_budget(round, level);
    END IF;
    IF since IS NOT NULL AND cardinality(round.picked) < round.wanted THEN
        round := queuety.note_next_turn(round, queue_name, priority, since, until);
    END IF;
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
                AND l.turn_at > until AND l.turn_at <= '9999-12-31Z' AND (l.changed_at <> at OR l.turn_at = l.first_at)
            ORDER BY l.turn_at LIMIT 1) next)
    INTO gate_at, turn_at;
    -- A gate that is still due has more lanes to let go, or another worker is at it.
    round.is_contended := round.is_contended OR coalesce(least(gate_at, turn_at) <= clock_timestamp(), false);
    round.wake_at := least(round.wake_at, turn_at, CASE WHEN gate_at > until THEN gate_at END);
    IF gate_at IS NOT NULL AND NOT round.is_blocked THEN
        round.is_blocked := queuety.waits_for_groups(round, queue_name, level);
    END IF;
END $$;
