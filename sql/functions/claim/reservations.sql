-- Keeping room at a limit for the job that is next. Two kinds of job would otherwise starve:
--
--   A costly one, while cheaper jobs take each unit that comes free.
--   One that only some workers can run, while another worker reports a job and takes its place again in
--   the same transaction.
--
-- Such a job reserves the limit that refuses it, and other jobs must then leave room for it. A limit
-- has one reservation at most, which is written under its lock, and ends when its job's row changes, as
-- when it is claimed.

-- The limit's reservation, unless it has ended.
CREATE OR REPLACE FUNCTION queuety.reservation_at(key bigint) RETURNS SETOF queuety.reservation
LANGUAGE sql STABLE AS $$
    SELECT newest.* FROM (
        SELECT r.* FROM queuety.reservation r WHERE r.limit_key = key ORDER BY r.changed_at DESC LIMIT 1) newest
    WHERE (SELECT j.xmin = newest.job_version FROM queuety.job j WHERE j.id = newest.job_id)
$$;

CREATE OR REPLACE FUNCTION queuety.has_reservation(keys bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(keys) key, queuety.reservation_at(key));
END $$;

-- Whether the job that has reserved a limit would be picked if it had room there.
CREATE OR REPLACE FUNCTION queuety.is_next_to_start(holder queuety.job, picked queuety.lane_entry[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT queuety.is_paused(holder.queue) AND queuety.is_served(holder.queue, holder.handler) AND NOT EXISTS (
        SELECT FROM queuety.find_lane(holder.queue, holder.priority, holder.lane) l, queuety.next_in_lane(
            holder.queue, holder.priority, holder.lane, queuety.just_before(l.first_at, l.first_id), 1) head
        WHERE head.id <> holder.id AND NOT EXISTS (SELECT FROM unnest(picked) p WHERE p.id = head.id));
END $$;

-- What this job must leave free at a limit, which is a 'group', 'window' or 'queue': some units, and in
-- a group perhaps a place. They are NULL if it need leave nothing.
--
-- A reservation does not count against a higher priority. A refusal by a queue budget ends the claim's
-- visit, so there it does not count against a job that claims come to first either: the two would wait
-- for each other for ever.
CREATE OR REPLACE FUNCTION queuety.reserved_against(
    job_id bigint, kind text, key bigint, running bigint, turn_at timestamptz, picked queuety.lane_entry[],
    OUT units int, OUT places int
)
LANGUAGE plpgsql AS $$
DECLARE
    reserved CONSTANT queuety.reservation := (SELECT r FROM queuety.reservation_at(key) r);
    holder queuety.job;
    own record;
    settings jsonb;
    limits queuety.limits;
    cost int;
BEGIN
    IF reserved.job_id IS NULL OR reserved.job_id = job_id THEN
        RETURN;
    END IF;
    SELECT * INTO holder FROM queuety.job j WHERE j.id = reserved.job_id;
    SELECT j.queue, j.priority, j.available_at INTO own FROM queuety.job j WHERE j.id = job_id;
    IF (holder.priority >= own.priority) IS NOT true OR NOT queuety.is_next_to_start(holder, picked)
        OR EXISTS (SELECT FROM unnest(picked) p WHERE p.id = holder.id)
        OR (kind = 'queue' AND own.priority = holder.priority AND CASE
            WHEN turn_at IS NULL THEN (own.available_at, job_id) < (holder.available_at, holder.id)
            ELSE turn_at <= (SELECT l.turn_at FROM queuety.find_lane(holder.queue, holder.priority, holder.lane) l) END)
    THEN
        RETURN;
    END IF;

    settings := queuety.settings_of(holder);
    SELECT * INTO limits FROM queuety.limits_of(holder.handler, settings);
    cost := CASE WHEN kind = 'window' THEN queuety.rate_cost_in(settings)
        WHEN kind = 'queue' OR limits.group_budget IS NOT NULL THEN queuety.cost_in(settings) ELSE 1 END;
    -- A single place is not kept empty for long while the holder could not fill it, for want of a free
    -- slot or of room in its queue's budget.
    IF cost > 1 OR ((reserved.changed_at > clock_timestamp() - interval '1 s' OR EXISTS (
            SELECT FROM queuety.worker w WHERE w.asleep_since IS NOT NULL AND holder.handler = ANY (w.handlers)
                AND (w.queues IS NULL OR holder.queue = ANY (w.queues))))
        AND NOT EXISTS (
            SELECT FROM queuety.budget b
            WHERE reserved_against.kind <> 'queue' AND b.kind = 'queue' AND b.name = holder.queue
                AND NOT queuety.has_room(b.units, queuety.units_in_use(b), queuety.cost_in(settings))))
    THEN
        units := cost;
        places := (running < limits.group_limit)::int;
    END IF;
END $$;

-- Adds what this job must leave free at its limits to their use. reserved_keys are the limits that have
-- such a reservation. A key may be NULL.
CREATE OR REPLACE FUNCTION queuety.with_reservations(
    INOUT used queuety.usage, job_id bigint, group_key bigint, window_key bigint, queue_key bigint,
    turn_at timestamptz, picked queuety.lane_entry[], OUT reserved_keys bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    held record;
BEGIN
    reserved_keys := '{}';
    FOR held IN
        SELECT l.kind, l.key, r.*
        FROM (VALUES ('group', group_key), ('window', window_key), ('queue', queue_key)) l (kind, key),
            queuety.reserved_against(job_id, l.kind, l.key, used.places, turn_at, picked) r
        WHERE l.key IS NOT NULL AND r.units IS NOT NULL
    LOOP
        reserved_keys := reserved_keys || held.key;
        CASE held.kind
        WHEN 'window' THEN used.rate_units := used.rate_units + held.units;
        WHEN 'queue' THEN used.queue_units := used.queue_units + held.units;
        ELSE
            used.places := used.places + coalesce(held.places, 0);
            used.group_units := used.group_units + held.units;
        END CASE;
    END LOOP;
END $$;

-- Whether some worker could take a limit's places without ever coming to this job.
CREATE OR REPLACE FUNCTION queuety.has_rival_worker(queue_name text, handler text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.worker w
        WHERE NOT w.is_lost AND (queue_name <> ALL (w.queues) OR handler <> ALL (w.handlers)));
END $$;

CREATE OR REPLACE FUNCTION queuety.reserve(key bigint, job bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM queuety.reservation_at(key) r WHERE r.job_id = job) THEN
        DELETE FROM queuety.reservation r WHERE r.ctid = (
            SELECT old.ctid FROM queuety.reservation old WHERE old.limit_key = key
            ORDER BY old.changed_at DESC LIMIT 1);
        INSERT INTO queuety.reservation SELECT key, j.id, clock_timestamp(), j.xmin FROM queuety.job j WHERE j.id = job;
    END IF;
END $$;

-- Updates the reservations of a job that a limit has refused. Returns whether it holds that limit's.
-- is_shared says that jobs of another queue or handler run under the limit.
--
-- A job that waits for one limit gives up those that come after it, in the order window, group budget,
-- queue budget. So two jobs cannot each hold what the other needs. One that waits for a place in its
-- group, which may take long, gives up all the others.
CREATE OR REPLACE FUNCTION queuety.update_reservations_of(
    job_id bigint, cost_units int, rate_cost int, visit queuety.visit, level queuety.level, reason text,
    is_shared boolean, reserved_keys bigint[]
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    queue_key CONSTANT bigint :=
        CASE WHEN level.queue_budget IS NOT NULL THEN queuety.limit_lock_key('queue', level.queue) END;
    key CONSTANT bigint := CASE reason
        WHEN 'rate window' THEN visit.window_lock_key WHEN 'queue budget' THEN queue_key ELSE visit.group_key END;
    is_costly CONSTANT boolean := CASE reason
        WHEN 'rate window' THEN rate_cost > 1 WHEN 'group full' THEN false ELSE cost_units > 1 END;
    -- All workers learn at once that a window opens, so only a higher priority needs help there.
    has_rivals CONSTANT boolean := CASE reason
        WHEN 'rate window' THEN level.priority > 0 WHEN 'queue budget' THEN level.is_queue_shared ELSE is_shared END;
BEGIN
    IF reserved_keys IS NOT NULL THEN
        DELETE FROM queuety.reservation r WHERE r.job_id = update_reservations_of.job_id
            AND r.limit_key + 0 = ANY (CASE reason
            WHEN 'group full' THEN ARRAY[visit.window_lock_key, queue_key]
            WHEN 'rate window' THEN ARRAY[visit.group_key, queue_key]
            WHEN 'group budget' THEN ARRAY[queue_key]
            ELSE ARRAY[CASE WHEN visit.group_budget IS NULL OR cost_units <= 1 THEN visit.group_key END] END);
        IF FOUND THEN
            PERFORM queuety.announce_room();
        END IF;
    END IF;
    IF key = ANY (reserved_keys)
        OR NOT (is_costly OR (has_rivals AND queuety.has_rival_worker(level.queue, visit.handler)))
    THEN
        RETURN false;
    END IF;
    PERFORM queuety.reserve(key, job_id);
    RETURN true;
END $$;

-- For jobs that are being cancelled or replaced. The lanes that were parked for their sake may go on.
CREATE OR REPLACE FUNCTION queuety.end_reservations(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.reopen_limit(r.limit_key) FROM queuety.reservation r WHERE r.job_id = ANY (job_ids);
END $$;
