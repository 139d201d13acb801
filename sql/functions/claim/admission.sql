-- Deciding which jobs of a batch of lanes start, and what becomes of each lane.

-- Each lane in turn gives up to `share` jobs, and stops for a reason: one of closed_limit's, or
--
--   empty, delayed  It has no further job, or none that is due.
--   more            It has had its share, and could give more.
--   enough          The claim is full, or ends here.
--   outranked       An older plain job goes first.
--   locked          Someone else has locked its next job.
CREATE OR REPLACE FUNCTION queuety.admit(
    INOUT round queuety.claim_round, INOUT level queuety.level, visits queuety.visit[], share int
)
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := round.at;
    promised CONSTANT interval := queuety.seconds(round.cursor -> 'start_within');
    plain_jobs CONSTANT queuety.lane_entry[] := level.plain_jobs;
    read_before CONSTANT bigint := queuety.entries_read('queuety.job_by_held_group');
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
    window_ahead bigint[];
    window_spans interval[];
    window_times timestamptz[];
    changes queuety.lane_change[];
    parkings queuety.parking[];
    more int[];
    count int := cardinality(picked);
    count_before int;
    live_entries bigint := 0;
    is_reserving boolean := coalesce(level.is_queue_reserved, false);
    lane record;
    visit queuety.visit;
    limits queuety.limits;
    used queuety.usage;
    reserved record;
    reserved_keys bigint[];
    reserved_rate bigint;
    job queuety.candidate;
    reason text;
    is_ahead boolean;
    g int;
    w int;
    change queuety.lane_change;
    parking queuety.parking;
    is_holder boolean;
    stopped record;
    row_ids tid[];
BEGIN
    FOR lane IN SELECT * FROM queuety.read_lanes(visits, level.queue, level.priority, round.published, at, share) LOOP
        visit := lane.visit;
        limits := visit.limits;
        used := lane.used;
        used.queue_units := level.queue_units;
        live_entries := live_entries + used.places;
        IF visit.state = 'ready' AND visit.group_key IS NOT NULL THEN
            g := array_position(keys, visit.group_key);
            IF g IS NULL THEN
                keys := keys || visit.group_key;
                g := cardinality(keys);
                places[g] := 0;
                units[g] := 0;
            ELSE
                used.places := used.places + places[g];
                used.group_units := used.group_units + units[g];
            END IF;
        END IF;
        IF visit.state = 'ready' AND visit.window_lock_key IS NOT NULL THEN
            w := array_position(window_locks, visit.window_lock_key);
            used.rate_units := used.rate_units + coalesce(window_units[w], 0);
        END IF;
        reserved_keys := NULL;
        reserved_rate := 0;
        IF (is_reserving OR lane.is_reserved) AND visit.state = 'ready' THEN
            reserved := queuety.with_reservations(used, (lane.jobs[1]).id, visit.group_key, visit.window_lock_key,
                CASE WHEN level.queue_budget IS NOT NULL THEN queuety.limit_lock_key('queue', level.queue) END,
                visit.turn_at, picked);
            reserved_rate := (reserved.used).rate_units - used.rate_units;
            used := reserved.used;
            reserved_keys := reserved.reserved_keys;
        END IF;

        count_before := count;
        reason := 'empty';
        FOREACH job IN ARRAY CASE WHEN visit.state = 'plain' THEN '{}' ELSE lane.jobs END LOOP
            reason := CASE WHEN job.available_at > at THEN 'delayed' WHEN visit.state = 'idle' THEN 'more' ELSE coalesce(
                queuety.closed_limit(limits, level.queue_budget, used, job.cost_units, job.rate_cost), CASE
                WHEN count >= level.most THEN 'enough'
                WHEN count >= level.entitled AND ((plain_jobs[round.wanted - count]).available_at,
                    (plain_jobs[round.wanted - count]).id) < (job.available_at, job.id) THEN 'outranked'
                WHEN job.is_held IS NULL THEN 'more'
                WHEN NOT job.is_held THEN 'locked' END) END;
            EXIT WHEN reason IS NOT NULL;

            -- A job that has no free slot yet must not hold a budget while it waits in the worker, and
            -- may use a window only under the worker's promise.
            is_ahead := count >= round.slots;
            IF queuety.overfills_claim(round.picked_bytes + job.payload_bytes, count + 1, round.slots) OR (is_ahead AND (
                coalesce(limits.group_budget, level.queue_budget) IS NOT NULL OR (limits.window_key IS NOT NULL AND (
                    promised IS NULL OR coalesce(window_ahead[w], 0) + job.rate_cost
                        > queuety.units_ahead(limits, used.rate_units - coalesce(window_ahead[w], 0), lane.closed_at)))))
            THEN
                reason := 'enough';
                level.most := count;
                level.cut_at := (job.available_at, job.id, NULL, NULL)::queuety.lane_entry;
                EXIT;
            END IF;

            count := count + 1;
            picked[count] := (job.available_at, job.id, job.row_id, job.payload_bytes)::queuety.lane_entry;
            round.picked_bytes := round.picked_bytes + job.payload_bytes;
            used := (used.places + 1, used.group_units + job.cost_units, used.rate_units + job.rate_cost,
                used.queue_units + job.cost_units);
            IF visit.group_key IS NOT NULL THEN
                places[g] := places[g] + 1;
                units[g] := units[g] + job.cost_units;
            END IF;
            IF level.queue_budget IS NOT NULL THEN
                level.queue_units := level.queue_units + job.cost_units;
            END IF;
            IF visit.window_lock_key IS NOT NULL THEN
                IF w IS NULL THEN
                    window_locks := window_locks || visit.window_lock_key;
                    w := cardinality(window_locks);
                    window_keys[w] := limits.window_key;
                    window_units[w] := 0;
                    window_ahead[w] := 0;
                    window_times[w] := at;
                END IF;
                window_units[w] := window_units[w] + job.rate_cost;
                window_spans[w] := greatest(window_spans[w], limits.span);
                IF is_ahead THEN
                    window_ahead[w] := window_ahead[w] + job.rate_cost;
                    window_times[w] := at + promised;
                    round.has_timed_jobs := true;
                ELSE
                    first_ids := first_ids || job.id;
                END IF;
            END IF;
            reason := 'empty';
        END LOOP;
        IF lane.is_listed AND count > count_before THEN
            listed := listed || limits.group_name;
        END IF;

        -- A lane that was served goes to the back. One that was not keeps its turn.
        change := CASE WHEN count > count_before
            THEN (visit.row_id, clock_timestamp(), job.available_at, job.id, at, NULL)::queuety.lane_change
            ELSE (visit.row_id, visit.turn_at, job.available_at, job.id, visit.waiting_since, NULL)::queuety.lane_change END;
        IF reason = 'locked' OR (visit.start).id <> visit.first_id - 1 THEN
            round.picked := picked;
            stopped := queuety.wait_for_locked_jobs(round, level, change, reason, visit, job);
            round := stopped.round;
            level := stopped.level;
            change := stopped.change;
            reason := stopped.reason;
        END IF;

        -- The usual case comes first: a group that has only just filled needs nothing more.
        IF reason = 'group full' AND NOT lane.is_shared AND reserved_keys IS NULL
            AND change.waiting_since > at - interval '1 s'
        THEN
            round.is_blocked := true;
        ELSIF reason = 'empty' THEN
            change := (visit.row_id, 'infinity', visit.first_at, visit.first_id, at, NULL);
        ELSIF reason = 'delayed' THEN
            change.turn_at := job.available_at;
            change.waiting_since := job.available_at;
        ELSIF reason = 'more' THEN
            more := more || coalesce(cardinality(changes), 0) + 1;
        ELSIF reason = 'outranked' THEN
            level.is_outranked := true;
        ELSIF reason <> 'enough' THEN
            round.is_blocked := round.is_blocked OR reason <> 'rate window';
            level.is_closed := level.is_closed OR reason = 'queue budget';
            is_holder := queuety.update_reservations_of(job, visit, level, reason, lane.is_shared, reserved_keys);
            is_reserving := is_reserving OR is_holder;
            IF reason = 'rate window' OR (reason <> 'queue budget' AND change.waiting_since <= at - interval '1 s') THEN
                parking := queuety.parking_for(visit, level, reason, is_holder, reserved_keys,
                    job.rate_cost + reserved_rate, at - change.waiting_since);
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
    -- Some dead entries are usual: those of the jobs that have finished since the last claim or two.
    IF queuety.entries_read('queuety.job_by_held_group') - read_before - live_entries
        > 20 + 5 * cardinality(visits) + 3 * (count - cardinality(round.picked))
    THEN
        listed := listed || ARRAY(
            SELECT (v.limits).group_name FROM unnest(visits) v WHERE v.state = 'ready' AND v.group_key IS NOT NULL);
    END IF;

    level.is_queue_reserved := level.queue_budget IS NOT NULL AND is_reserving;
    round.picked := picked;
    round.first_ids := first_ids;
    round.taken_keys := keys;
    round.taken_places := places;
    round.taken_units := units;
    round.listed_groups := listed;
END $$;
