-- Picking from one priority of one queue where groups, rate windows or budgets apply.
--
-- Limited and plain jobs share a claim by their due times. Which limited lanes get those places is
-- decided by turn, so a tenant's new job takes the place of another's old one.

-- has_lanes is false if only the queue's budget applies.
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
    level.places := round.wanted;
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
            -- The claim ends where limited jobs are left over, so that no later job overtakes them. Plain
            -- jobs that are older still go with it, as does their share.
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
