-- Picking jobs that a group, a rate window or a budget applies to. The lanes of one queue and
-- priority take turns, and each turn gives one job.

-- rivals: the plain jobs that are next. A limited job is picked only if it is due before one of
-- those that would otherwise fill the claim. In a queue with a budget no job is plain; the lanes
-- that would be share the last turn of the lap.
CREATE OR REPLACE FUNCTION queuety.pick_limited(
    INOUT round queuety.claim_round, queue_name text, level int, rivals queuety.place[],
    has_budget boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    lap_start CONSTANT bigint := -9223372036854775807;
    shared_turn CONSTANT bigint := 9223372036854775807;
    turn_key CONSTANT text := level || ' ' || queue_name;
    last_served CONSTANT bigint := coalesce((round.cursor -> 'turns' -> turn_key)::bigint, lap_start);
    handler_lanes CONSTANT bigint[] :=
        round.limited_lanes || CASE WHEN has_budget THEN ARRAY[shared_turn] END;
    turn bigint := last_served;
    served bigint := last_served;
    stage text := 'to the end';  -- of the lap; then 'from the start'; then 'again', for lanes served
    again_turns bigint[] := '{}';
    again_places queuety.place[] := '{}';
    again int := 0;
    -- Copies, since a field of `round` is rewritten whole each time that it grows.
    picked queuety.place[] := round.picked;
    promises queuety.promise[] := round.promises;
    promised_groups text[] := ARRAY(SELECT p.held_group FROM unnest(promises) p);
    is_wary boolean := false;
    outranked int := 0;
    place queuety.place;
    rival queuety.place;
    head record;
    refusal queuety.refusal;
BEGIN
    WHILE cardinality(picked) < round.wanted LOOP
        IF stage = 'again' THEN
            again := again + 1;
            EXIT WHEN again > cardinality(again_turns);
            turn := again_turns[again];
            place := again_places[again];
        ELSE
            turn := coalesce(
                (SELECT * FROM queuety.next_lane(queue_name, level, turn, -1)),
                (SELECT min(lane) FROM unnest(handler_lanes) lane WHERE lane > turn));
            place := queuety.lane_start();
            IF turn IS NULL OR (stage = 'from the start' AND turn > last_served) THEN
                stage := CASE stage WHEN 'to the end' THEN 'from the start' ELSE 'again' END;
                turn := lap_start;
                CONTINUE;
            END IF;
        END IF;

        SELECT next AS place, job.*,
            ARRAY(SELECT b FROM queuety.budgets_over(queue_name, job.settings) b) AS budgets
        INTO head
        FROM queuety.next_in_lanes(queue_name, level,
            CASE turn WHEN shared_turn THEN round.plain_lanes ELSE ARRAY[turn] END,
            place, 'infinity', 1) next,
        LATERAL (
            SELECT j.handler, queuety.merge_settings(round.published -> j.handler, j.options) AS settings
            FROM queuety.job j WHERE j.ctid = next.row_id AND round.published ? j.handler OFFSET 0
        ) job;
        CONTINUE WHEN NOT FOUND;
        place := head.place;
        IF place.available_at > round.at THEN
            round.wake_at := least(round.wake_at, place.available_at);
            CONTINUE;
        END IF;

        rival := rivals[round.wanted - cardinality(picked)];
        IF (rival.available_at, rival.id) < (place.available_at, place.id) THEN
            -- Behind a long plain backlog, look at a few lanes each time rather than at them all.
            outranked := outranked + 1;
            CONTINUE WHEN outranked < 20;
            served := turn;
            EXIT;
        END IF;

        -- A job that would wait in the worker must not use up a window or a budget meanwhile, and
        -- each one costs a lock. The claim ends here, so that no later job overtakes this one.
        IF cardinality(promises) >= 200 OR (cardinality(picked) >= round.slots AND (
            head.settings ? 'rate_limit' OR head.budgets <> '{}' OR queuety.is_heavy(round.picked_bytes)
        ) AND queuety.find_refusal(
            place.id, head.handler, head.settings, head.budgets, promises, round.at) IS NULL)
        THEN
            round.wanted := cardinality(picked);
            EXIT;
        END IF;

        refusal := queuety.admit(place, queue_name, head.handler, head.settings, head.budgets,
            CASE WHEN head.budgets <> '{}' OR head.settings ->> 'concurrency_group' = ANY (promised_groups)
                THEN promises ELSE '{}' END,
            round.at, is_wary);
        is_wary := is_wary OR refusal.reason IS NOT NULL;
        CASE coalesce(refusal.reason, 'admitted')
        WHEN 'admitted' THEN
            served := turn;
            picked := picked || place;
            promised_groups := promised_groups || (head.settings ->> 'concurrency_group');
            promises := promises || (queue_name,
                head.settings ->> 'concurrency_group', queuety.cost_in(head.settings))::queuety.promise;
            round.picked_bytes := round.picked_bytes + place.payload_bytes;
        WHEN 'locked' THEN round.wake_at := least(round.wake_at, queuety.after_lock(round.at));
        WHEN 'contended' THEN round.is_contended := true;
        WHEN 'rate window' THEN round.wake_at := least(round.wake_at, refusal.until);
        ELSE round.is_blocked := true;
        END CASE;
        IF refusal IS NULL OR refusal.reason = 'locked' THEN
            again_turns := again_turns || turn;
            again_places := again_places || place;
        END IF;
    END LOOP;

    round.picked := picked;
    round.promises := promises;
    round.cursor := jsonb_set(round.cursor, ARRAY['turns', turn_key], to_jsonb(served));
END $$;
