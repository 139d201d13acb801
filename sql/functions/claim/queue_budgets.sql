-- The budget of a queue, which applies to its plain jobs too.

-- Locks the budget and counts its use. If this claim has picked from it at a higher priority, that
-- total stands, since those jobs are not yet marked. It sets level.is_closed if another claim holds the lock.
CREATE OR REPLACE FUNCTION queuety.open_queue_budget(INOUT round queuety.claim_round, INOUT level queuety.level)
LANGUAGE plpgsql AS $$
DECLARE
    queue_name CONSTANT text := level.queue;
    key CONSTANT bigint := queuety.limit_lock_key('queue', queue_name);
    dead_before CONSTANT bigint := queuety.dead_entries_read('queuety.job_by_worker');
    counted record;
BEGIN
    round.budgets_opened := round.budgets_opened + 1;
    IF NOT pg_try_advisory_xact_lock(key) THEN
        round.is_contended := true;
        level.is_closed := true;
        RETURN;
    END IF;
    SELECT b.units, running.*, listed.ids IS NOT NULL AS is_listed,
        queuety.has_reservation(ARRAY[key]) AS is_reserved
    INTO counted FROM queuety.budget b
    LEFT JOIN queuety.listed_jobs(queuety.queue_list_id(b.name, b.xmin)) listed (ids) ON true,
    LATERAL (
        SELECT coalesce(sum(r.cost_units), 0) AS used,
            coalesce(bool_or(NOT round.published ? r.handler), false) AS is_shared
        FROM queuety.running_in_queue(queue_name, listed.ids) r) running
    WHERE b.kind = 'queue' AND b.name = queue_name;
    IF NOT FOUND THEN  -- it has just been removed
        RETURN;
    END IF;

    level.queue_budget := counted.units;
    level.queue_units := coalesce(round.taken_units[array_position(round.taken_keys, key)], counted.used);
    level.is_queue_shared := counted.is_shared;
    level.is_queue_reserved := counted.is_reserved;
    level.places := least(level.places, cardinality(round.picked) + greatest(counted.units - level.queue_units, 1));
    -- One job more than might fit is looked at, since that may have to reserve the budget.
    level.most := least(level.most, cardinality(round.picked) + greatest(counted.units - level.queue_units, 0) + 1);
    IF counted.is_listed
        OR queuety.dead_entries_read('queuety.job_by_worker') > dead_before + 200 + 3 * round.wanted
    THEN
        round.listed_queues := round.listed_queues || queue_name;
    END IF;
END $$;

-- The queues that a claim may pass because their budgets have no unit left, as the keys of an object. It
-- takes one count and no lock. Twenty are left out at random, so that each queue still gets visits, in
-- which its first job can reserve the budget. Where dead entries make that count slow, the running lists
-- answer instead, once every budget has one.
CREATE OR REPLACE FUNCTION queuety.full_queues_to_pass(is_count_slow boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    full_queues text[];
    are_all_listed boolean;
BEGIN
    IF is_count_slow THEN
        SELECT bool_and(listed.ids IS NOT NULL), array_agg(b.name) FILTER (WHERE b.units <= (
            SELECT sum(r.cost_units) FROM queuety.running_in_queue(b.name, coalesce(listed.ids, '{}')) r))
        INTO are_all_listed, full_queues FROM queuety.budget b
        LEFT JOIN queuety.listed_jobs(queuety.queue_list_id(b.name, b.xmin)) listed (ids) ON true
        WHERE b.kind = 'queue' AND EXISTS (SELECT FROM queuety.top_level(b.name, 3) OFFSET 0);
    END IF;
    IF are_all_listed IS NOT true THEN
        full_queues := ARRAY(
            SELECT j.queue FROM queuety.job j WHERE j.worker_id IS NOT NULL GROUP BY j.queue
            HAVING sum(j.cost_units) >= (SELECT b.units FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = j.queue));
    END IF;
    RETURN (
        SELECT coalesce(jsonb_object_agg(passed.queue, true), '{}')
        FROM (SELECT queue FROM unnest(full_queues) queue ORDER BY random() OFFSET 20) passed);
END $$;

-- Remembers the budget's use for the queue's lower priorities.
CREATE OR REPLACE FUNCTION queuety.close_queue_budget(INOUT round queuety.claim_round, level queuety.level)
LANGUAGE plpgsql AS $$
DECLARE
    key CONSTANT bigint := queuety.limit_lock_key('queue', level.queue);
    place CONSTANT int := coalesce(array_position(round.taken_keys, key), cardinality(round.taken_keys) + 1, 1);
BEGIN
    round.taken_keys[place] := key;
    round.taken_places[place] := 0;
    round.taken_units[place] := level.queue_units;
END $$;

-- Picks plain jobs as usual, and keeps those that fit. They are in order, so the first that does not fit
-- stops the rest. None is claimed ahead, since it would hold the budget while it waited in the worker.
CREATE OR REPLACE FUNCTION queuety.pick_plain_in_budget(INOUT round queuety.claim_round, INOUT level queuety.level)
LANGUAGE plpgsql AS $$
DECLARE
    key CONSTANT bigint := queuety.limit_lock_key('queue', level.queue);
    published CONSTANT jsonb := round.published;
    picked queuety.lane_entry[] := round.picked;
    wanted CONSTANT int := round.wanted;
    most CONSTANT int := least(wanted, cardinality(picked) + greatest(level.queue_budget - level.queue_units, 0) + 1);
    used queuety.usage := (0, 0, 0, level.queue_units);
    reserved record;
    reserved_keys bigint[];
    visit queuety.visit;
    locked queuety.lane_entry[];
    job record;
BEGIN
    round.wanted := most;
    round := queuety.pick_plain(round, level.queue, level.priority, level.plain_jobs);
    round.wanted := CASE WHEN round.wanted < most THEN round.wanted ELSE wanted END;
    locked := round.picked[cardinality(picked) + 1:];

    FOR job IN
        SELECT p AS entry, j.handler, queuety.cost_of(j.options, published -> j.handler) AS cost_units
        FROM unnest(locked) p, queuety.job j WHERE j.ctid = p.row_id ORDER BY p.available_at, p.id
    LOOP
        IF level.is_queue_reserved THEN
            used.queue_units := level.queue_units;
            reserved := queuety.with_reservations(used, (job.entry).id, NULL, NULL, key, NULL, picked);
            used := reserved.used;
            reserved_keys := reserved.reserved_keys;
        END IF;
        IF NOT queuety.has_room(level.queue_budget, used.queue_units, job.cost_units) THEN
            round.is_blocked := true;
            round.wake_at := least(round.wake_at, CASE WHEN reserved_keys <> '{}' THEN round.at + '1 s' END);
            visit.handler := job.handler;
            PERFORM queuety.update_reservations_of(
                (job.entry).id, job.cost_units, 0, visit, level, 'queue budget', false, reserved_keys)
            WHERE job.cost_units > 1 OR level.is_queue_shared;
            round.wanted := wanted;
            EXIT;
        ELSIF cardinality(picked) >= round.slots THEN
            round.wanted := cardinality(picked);
            EXIT;
        END IF;
        picked := picked || job.entry;
        used.queue_units := used.queue_units + job.cost_units;
        level.queue_units := level.queue_units + job.cost_units;
    END LOOP;
    -- Hooks cost nothing, so all may have fitted, with more behind them.
    IF cardinality(picked) >= most THEN
        round.wanted := cardinality(picked);
    END IF;
    round.picked := picked;
END $$;
