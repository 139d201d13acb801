-- Letting the open lanes of one queue and priority take turns.

-- Picks from one batch of lanes.
CREATE OR REPLACE FUNCTION queuety.serve_lanes(
    INOUT round queuety.claim_round, INOUT level queuety.level, row_ids tid[], looks_first boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    -- Some dead entries are usual: those of the jobs that have finished since the last claim or two.
    usual_dead CONSTANT bigint :=
        queuety.dead_entries_read('queuety.job_by_held_group') + 20 + 10 * cardinality(row_ids);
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

    IF queuety.dead_entries_read('queuety.job_by_held_group')
        > usual_dead + 3 * (cardinality(round.picked) - picked_before)
    THEN
        round.listed_groups := round.listed_groups || ARRAY(
            SELECT v.group_name FROM unnest(visits) v WHERE v.state = 'ready' AND v.group_key IS NOT NULL
            UNION ALL
            SELECT queuety.merge_settings(round.published -> j.handler, j.options) ->> 'concurrency_group'
            FROM queuety.job j
            WHERE j.ctid = ANY (ARRAY(SELECT p.row_id FROM unnest(round.picked[picked_before + 1:]) p)));
    END IF;
END $$;

-- Visits the open lanes in batches, and then again those that have more to give. Batches grow while they
-- leave the claim short. A claim stops after 20 batches or 2,000 lanes.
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
    places int;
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
            turns := ARRAY(SELECT t FROM queuety.next_turns(
                level.queue, level.priority, handler_lanes, reached, until, size) t);
            is_lap_over := cardinality(turns) < size;
            CONTINUE WHEN turns = '{}';
            IF plain_jobs <> '{}' THEN
                -- While lanes take turns, plain jobs get one place in eight, however new they are.
                places := greatest(level.places - cardinality(round.picked), 0);
                IF batch = 1 AND cardinality(turns) > 1 THEN
                    credit := coalesce((round.cursor -> 'plain_credit')::int, 0) + places;
                    round.cursor := round.cursor || jsonb_build_object('plain_credit', credit % 8);
                    IF credit >= 8 THEN
                        level.most := least(level.most, level.places - least(credit / 8, cardinality(plain_jobs)));
                        level.is_outranked := true;
                    END IF;
                END IF;
                size := queuety.places_by_age(turns, plain_jobs[:places], places);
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

    level.is_unfinished := level.most > cardinality(round.picked);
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
