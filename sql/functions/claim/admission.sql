-- Deciding which jobs of a batch of lanes start, and what becomes of each lane.

-- Each lane in turn gives up to its share of jobs, and stops for a reason: one of closed_limit's, or
--
--   empty, delayed  It has no further job, or none that is due.
--   more            It has had its share, and could give more.
--   enough          The claim is full.
--   cut             The claim must end here, so that no later job overtakes this one.
--   outranked       An older plain job goes first.
--   locked          Someone else has locked its next job.
--   expired         Its next job has expired.
CREATE OR REPLACE FUNCTION queuety.admit(
    INOUT round queuety.claim_round, INOUT level queuety.level, visits queuety.visit[]
)
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := round.at;
    published CONSTANT jsonb := round.published;
    promised CONSTANT interval := queuety.seconds(round.cursor -> 'start_within');
    plain_jobs CONSTANT queuety.lane_entry[] := level.plain_jobs;
    -- These are copies, because appending to a field of `round` would copy the whole array each time.
    picked queuety.lane_entry[] := round.picked;
    first_ids bigint[] := round.first_ids;
    keys bigint[] := round.taken_keys;
    places int[] := round.taken_places;
    units bigint[] := round.taken_units;
    listed text[] := round.listed_groups;
    -- What this batch takes from each window. Once it has been entered, the next batch counts it.
    window_locks bigint[];
    window_keys text[];
    window_units bigint[];
    window_spans interval[];
    window_times timestamptz[];
    changes queuety.lane_change[];
    parkings queuety.parking[];
    more int[];  -- the places in `changes` of the lanes that have more to give
    count int := cardinality(picked);
    bytes bigint := round.picked_bytes;
    count_before int;
    is_reserving boolean := coalesce(level.is_queue_reserved, false);
    lane record;
    visit queuety.visit;
    used queuety.usage;
    reserved record;
    reserved_keys bigint[];
    reserved_rate bigint := 0;
    used_before queuety.usage;
    cost_units int;
    rate_cost int;
    job queuety.candidate;
    reason text;
    g int;  -- the place of the lane's group in `keys`
    w int;  -- and of its window in window_locks
    change queuety.lane_change;
    parking queuety.parking;
    is_holder boolean;
    stopped record;
    row_ids tid[];
BEGIN
    FOR lane IN SELECT * FROM queuety.count_usage(visits, level.queue, level.priority, at) LOOP
        visit := visits[lane.place];
        g := array_position(keys, visit.group_key);
        w := array_position(window_locks, visit.window_lock_key);
        used := (lane.places + coalesce(places[g], 0), lane.group_units + coalesce(units[g], 0),
            lane.rate_units + coalesce(window_units[w], 0), level.queue_units);
        IF is_reserving OR lane.is_reserved THEN
            reserved := queuety.with_reservations(used, (visit.jobs[1]).id, visit.group_key, visit.window_lock_key,
                CASE WHEN level.queue_budget IS NOT NULL THEN queuety.limit_lock_key('queue', level.queue) END,
                visit.turn_at, picked);
            reserved_rate := (reserved.used).rate_units - used.rate_units;
            used := reserved.used;
            reserved_keys := reserved.reserved_keys;
        ELSIF reserved_keys IS NOT NULL THEN
            reserved_keys := NULL;
            reserved_rate := 0;
        END IF;

        count_before := count;
        used_before := used;
        reason := NULL;
        FOREACH job IN ARRAY visit.jobs LOOP
            cost_units := queuety.cost_of(job.options, published -> job.handler);
            rate_cost := coalesce((job.options -> 'rate_cost')::int, queuety.rate_cost_in(published -> job.handler));
            reason := CASE WHEN job.available_at > at THEN 'delayed'
                WHEN NOT job.is_held AND queuety.is_past_deadline(job.options)
                    THEN CASE WHEN visit.is_behind THEN 'locked' ELSE 'expired' END
                ELSE coalesce(
                queuety.closed_limit(visit.group_limit, visit.rate_limit, visit.group_budget, level.queue_budget,
                    used, cost_units, rate_cost),
                CASE WHEN count >= level.most THEN 'enough'
                WHEN count >= level.entitled AND ((plain_jobs[level.places - count]).available_at,
                    (plain_jobs[level.places - count]).id) < (job.available_at, job.id) THEN 'outranked'
                WHEN count - count_before >= visit.share THEN 'more'
                WHEN NOT job.is_held THEN 'locked'
                -- A job that has no free slot yet must not hold a budget while it waits in the worker,
                -- and may use a window only under the worker's promise.
                WHEN queuety.overfills_claim(bytes + job.payload_bytes, count + 1, round.slots)
                    OR count >= round.slots AND (coalesce(visit.group_budget, level.queue_budget) IS NOT NULL
                        OR lane.units_ahead IS NOT NULL AND (promised IS NULL
                            OR used.rate_units - lane.rate_units + rate_cost > lane.units_ahead))
                    THEN 'cut' END) END;
            EXIT WHEN reason IS NOT NULL;
            count := count + 1;
            picked[count] := (job.available_at, job.id, job.row_id, job.payload_bytes)::queuety.lane_entry;
            bytes := bytes + job.payload_bytes;
            used := (used.places + 1, used.group_units + cost_units, used.rate_units + rate_cost,
                used.queue_units + cost_units);
        END LOOP;

        -- A lane that was served goes to the back. One that was not keeps its turn.
        change := (visit.row_id, visit.turn_at, job.available_at, job.id, visit.waiting_since,
            visit.group_limit, visit.simple_group, NULL);
        IF count > count_before THEN
            change.turn_at := clock_timestamp();
            change.waiting_since := change.turn_at;
            IF visit.group_key IS NOT NULL THEN
                g := coalesce(g, cardinality(keys) + 1, 1);
                keys[g] := visit.group_key;
                places[g] := coalesce(places[g], 0) + count - count_before;
                units[g] := coalesce(units[g], 0) + used.group_units - used_before.group_units;
                IF lane.is_listed THEN
                    listed := listed || visit.group_name;
                END IF;
            END IF;
            IF visit.window_key IS NOT NULL THEN
                w := coalesce(w, cardinality(window_locks) + 1, 1);
                window_locks[w] := visit.window_lock_key;
                window_keys[w] := visit.window_key;
                window_units[w] := coalesce(window_units[w], 0) + used.rate_units - used_before.rate_units;
                window_spans[w] := greatest(window_spans[w], visit.span);
                window_times[w] := CASE WHEN count > round.slots THEN at + promised ELSE at END;
                round.has_timed_jobs := round.has_timed_jobs OR count > round.slots;
            END IF;
            IF count_before < round.slots AND num_nonnulls(visit.window_key, visit.group_budget) > 0 THEN
                FOR place IN count_before + 1 .. least(count, round.slots) LOOP
                    first_ids := first_ids || (picked[place]).id;
                END LOOP;
            END IF;
            IF level.queue_budget IS NOT NULL THEN
                level.queue_units := level.queue_units + used.queue_units - used_before.queue_units;
            END IF;
        END IF;

        -- The usual case comes first: a group that has only just filled needs nothing more.
        IF reason = 'group full' AND NOT (lane.is_shared OR visit.is_behind) AND reserved_keys IS NULL
            AND change.waiting_since > at - interval '1 s'
        THEN
            round.is_blocked := true;
            CONTINUE WHEN count = count_before;
            changes := changes || change;
            CONTINUE;
        END IF;

        reason := coalesce(reason, 'empty');
        IF reason = 'cut' THEN
            level.most := count;
            level.cut_at := (job.available_at, job.id, NULL, NULL)::queuety.lane_entry;
        END IF;
        IF reason = 'locked' OR visit.is_behind THEN
            round.picked := picked;
            stopped := queuety.wait_for_locked_jobs(round, level, change, reason, visit, job);
            round := stopped.round;
            level := stopped.level;
            change := stopped.change;
            reason := stopped.reason;
        ELSIF reason = 'expired' THEN
            stopped := queuety.pass_expired_jobs(round, change, level.queue, level.priority, visit.lane);
            round := stopped.round;
            change := stopped.change;
            reason := stopped.reason;
        END IF;

        IF reason = 'empty' THEN
            change.turn_at := 'infinity';
            change.first_at := visit.first_at;
            change.first_id := visit.first_id;
        ELSIF reason = 'delayed' THEN
            change.turn_at := job.available_at;
            change.waiting_since := job.available_at;
        ELSIF reason = 'more' THEN
            more := more || coalesce(cardinality(changes), 0) + 1;
        ELSIF reason = 'outranked' THEN
            level.is_outranked := true;
        ELSIF reason NOT IN ('enough', 'cut') THEN
            round.is_blocked := round.is_blocked OR reason <> 'rate window';
            IF reserved_keys <> '{}' AND reason <> 'rate window' THEN  -- a reservation can lapse without a word
                round.wake_at := least(round.wake_at, at + '1 s');
            END IF;
            level.is_closed := level.is_closed OR reason = 'queue budget';
            is_holder := queuety.update_reservations_of(
                job.id, cost_units, rate_cost, visit, level, reason, lane.is_shared, reserved_keys);
            is_reserving := is_reserving OR is_holder;
            IF reason = 'rate window' OR (reason <> 'queue budget' AND change.waiting_since <= at - interval '1 s') THEN
                parking := queuety.parking_for(visit, level, reason, is_holder, reserved_keys,
                    rate_cost + reserved_rate, change.waiting_since);
                parkings := parkings || parking;
                change.gate := parking.gate;
            END IF;
        END IF;
        IF change.turn_at <> visit.turn_at OR change.gate IS NOT NULL OR reason = 'more' THEN
            changes := changes || change;
        END IF;
    END LOOP;

    IF window_keys IS NOT NULL THEN
        PERFORM queuety.enter_windows(window_keys, window_units, window_spans, window_times);
    END IF;
    IF changes IS NOT NULL THEN
        row_ids := queuety.change_lanes(changes, at);
    END IF;
    IF more IS NOT NULL THEN
        level.again := level.again || ARRAY(SELECT row_ids[n] FROM unnest(more) n);
    END IF;
    IF parkings IS NOT NULL THEN
        PERFORM queuety.close_gates(level.queue, level.priority, parkings, at);
    END IF;

    level.is_queue_reserved := level.queue_budget IS NOT NULL AND is_reserving;
    round.picked := picked;
    round.picked_bytes := bytes;
    round.first_ids := first_ids;
    round.taken_keys := keys;
    round.taken_places := places;
    round.taken_units := units;
    round.listed_groups := listed;
END $$;
