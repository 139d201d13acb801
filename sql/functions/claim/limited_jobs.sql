-- Picking jobs that a group, a rate window or a budget applies to. The lanes of one queue and
-- priority take turns, and each turn gives one job.

-- A lap visits each limited lane once, starting after the lane that the worker served last. Lanes that
-- gave a job are then visited again, until the claim is full or none gives any more.
--
-- plain_jobs are the unlimited jobs that are next in order. A limited job is picked only if it fell
-- due before the last of those that would still fit in the claim.
--
-- Under a queue budget every job is limited. Handlers without limits of their own then count as one
-- lane, which is visited last.
CREATE OR REPLACE FUNCTION queuety.pick_limited(
    INOUT round queuety.claim_round, queue_name text, level int, plain_jobs queuety.lane_entry[],
    has_budget boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    lap_start CONSTANT bigint := -9223372036854775807;
    unlimited_turn CONSTANT bigint := 9223372036854775807;
    turn_key CONSTANT text := level || ' ' || queue_name;
    last_served CONSTANT bigint := coalesce((round.cursor -> 'turns' -> turn_key)::bigint, lap_start);
    handler_lanes CONSTANT bigint[] :=
        round.limited_lanes || CASE WHEN has_budget THEN ARRAY[unlimited_turn] END;
    turn bigint := last_served;
    served bigint := last_served;
    -- The lap goes 'to the end' of the lanes and then on 'from the start'. 'again' comes after it.
    stage text := 'to the end';
    again_turns bigint[] := '{}';
    again_entries queuety.lane_entry[] := '{}';
    again int := 0;
    -- These are copies, because appending to a field of `round` would copy the whole array each time.
    picked queuety.lane_entry[] := round.picked;
    admitted queuety.admitted_job[] := round.admitted;
    admitted_groups text[] := ARRAY(SELECT p.held_group FROM unnest(admitted) p);
    looks_first boolean := false;
    outranked int := 0;
    entry queuety.lane_entry;
    plain_job queuety.lane_entry;
    lanes bigint[];
    head record;
    passed record;
    refusal queuety.refusal;
BEGIN
    WHILE cardinality(picked) < round.wanted LOOP
        IF stage = 'again' THEN
            again := again + 1;
            EXIT WHEN again > cardinality(again_turns);
            turn := again_turns[again];
            entry := again_entries[again];
        ELSE
            turn := coalesce(
                (SELECT * FROM queuety.next_lane(queue_name, level, turn, -1)),
                (SELECT min(lane) FROM unnest(handler_lanes) lane WHERE lane > turn));
            entry := queuety.locked_up_to(round.cursor, turn || ' of ' || turn_key);
            IF turn IS NULL OR (stage = 'from the start' AND turn > last_served) THEN
                stage := CASE stage WHEN 'to the end' THEN 'from the start' ELSE 'again' END;
                turn := lap_start;
                CONTINUE;
            END IF;
        END IF;

        lanes := CASE turn WHEN unlimited_turn THEN round.plain_lanes ELSE ARRAY[turn] END;
        SELECT next AS entry, job.*,
            ARRAY(SELECT b FROM queuety.budgets_over(queue_name, job.settings) b) AS budgets
        INTO head
        FROM queuety.next_in_lanes(queue_name, level, lanes, entry, 'infinity', 1) next,
        LATERAL (
            SELECT j.handler, queuety.merge_settings(round.published -> j.handler, j.options) AS settings
            FROM queuety.job j WHERE j.ctid = next.row_id AND round.published ? j.handler OFFSET 0
        ) job;
        CONTINUE WHEN NOT FOUND;
        entry := head.entry;
        IF entry.available_at > round.at THEN
            round.wake_at := least(round.wake_at, entry.available_at);
            CONTINUE;
        END IF;

        plain_job := plain_jobs[round.wanted - cardinality(picked)];
        IF (plain_job.available_at, plain_job.id) < (entry.available_at, entry.id) THEN
            -- Behind a long plain backlog no lane wins, so each claim tries only the next twenty.
            outranked := outranked + 1;
            CONTINUE WHEN outranked < 20;
            served := turn;
            EXIT;
        END IF;

        -- Each limited job takes advisory locks, so a claim admits at most 200. And a job that has
        -- no free slot yet must not use up a window or a budget while it waits in the worker. In
        -- either case the whole claim ends here, so that no later job overtakes this one.
        IF cardinality(admitted) >= 200 OR ((
            (cardinality(picked) >= round.slots AND (head.settings ? 'rate_limit' OR head.budgets <> '{}'))
            OR queuety.overfills_claim(
                round.picked_bytes + entry.payload_bytes, cardinality(picked) + 1, round.slots)
        ) AND queuety.find_refusal(
            entry.id, head.handler, head.settings, head.budgets, admitted, round.at) IS NULL)
        THEN
            round.wanted := cardinality(picked);
            EXIT;
        END IF;

        refusal := queuety.admit(entry, queue_name, head.handler, head.settings, head.budgets,
            -- Jobs admitted earlier in this claim matter only if they share a group or a budget.
            CASE WHEN head.budgets <> '{}' OR head.settings ->> 'concurrency_group' = ANY (admitted_groups)
                THEN admitted ELSE '{}' END,
            round.at, looks_first);
        looks_first := looks_first OR refusal.reason IS NOT NULL;
        CASE coalesce(refusal.reason, 'admitted')
        WHEN 'admitted' THEN
            served := turn;
            picked := picked || entry;
            admitted_groups := admitted_groups || (head.settings ->> 'concurrency_group');
            admitted := admitted || (queue_name, head.settings ->> 'concurrency_group',
                queuety.cost_in(head.settings))::queuety.admitted_job;
            round.picked_bytes := round.picked_bytes + entry.payload_bytes;
        WHEN 'locked' THEN
            round.wake_at := least(round.wake_at, queuety.recheck_locked_at(round.at));
            round.picked := picked;
            passed := queuety.pass_locked_jobs(
                round, entry, queue_name, level, lanes, turn || ' of ' || turn_key);
            round := passed.round;
            entry := passed.reached;
        WHEN 'contended' THEN round.is_contended := true;
        WHEN 'rate window' THEN round.wake_at := least(round.wake_at, refusal.until);
        ELSE round.is_blocked := true;
        END CASE;
        IF refusal IS NULL OR refusal.reason = 'locked' THEN
            again_turns := again_turns || turn;
            again_entries := again_entries || entry;
        END IF;
    END LOOP;

    round.picked := picked;
    round.admitted := admitted;
    round.cursor := jsonb_set(round.cursor, ARRAY['turns', turn_key], to_jsonb(served));
END $$;
