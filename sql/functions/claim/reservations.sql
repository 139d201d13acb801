-- Keeping room at a limit for the job that is next. Two kinds of job would otherwise starve:
--
--   A costly one, while cheaper jobs take each unit that comes free.
--   One that only some workers can run, while another worker reports a job and takes its place again in
--   the same transaction.
--
-- Such a job reserves the limit that refuses it, and other jobs must then leave room for it. A limit
-- has one reservation at most, which is written under its lock, and ends when its job is claimed.

-- The limit's reservation, if its job is still pending.
CREATE OR REPLACE FUNCTION queuety.reservation_at(key bigint) RETURNS SETOF queuety.reservation
LANGUAGE sql STABLE AS $$
    SELECT newest.* FROM (
        SELECT r.* FROM queuety.reservation r WHERE r.limit_key = key ORDER BY r.changed_at DESC LIMIT 1) newest
    WHERE (SELECT j.claim IS NULL FROM queuety.job j WHERE j.id = newest.job_id)
$$;

CREATE OR REPLACE FUNCTION queuety.has_reservation(keys bigint[]) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM unnest(keys) key, queuety.reservation_at(key));
END $$;

-- The job that this one must leave room for at a limit, with that job's costs. All are NULL if there is none.
--
-- A reservation does not count while its holder could not start anyway, nor against a higher priority.
-- Nor does it count against a job that claims come to before the holder and cannot get past, because
-- the two would wait for each other for ever. That is a job in front of it in its lane, and for a queue
-- budget, where a refusal ends the claim, any job whose turn comes first.
CREATE OR REPLACE FUNCTION queuety.reserved_against(
    job_id bigint, key bigint, turn_at timestamptz, picked queuety.lane_entry[],
    OUT holder_id bigint, OUT cost_units int, OUT rate_cost int
)
LANGUAGE plpgsql AS $$
DECLARE
    reserved CONSTANT queuety.reservation := (SELECT r FROM queuety.reservation_at(key) r);
    holder record;
    own record;
    settings jsonb;
BEGIN
    IF reserved.job_id IS NULL OR reserved.job_id = job_id THEN
        RETURN;
    END IF;
    SELECT j.id, j.queue, j.priority, j.lane, j.handler, j.available_at, queuety.settings_of(j) AS settings
    INTO holder FROM queuety.job j WHERE j.id = reserved.job_id AND j.waiting_for + 0 = 0;
    SELECT j.queue, j.priority, j.lane, j.available_at INTO own FROM queuety.job j WHERE j.id = job_id;
    IF holder.id IS NULL OR holder.priority < own.priority OR holder.available_at > clock_timestamp()
        OR queuety.is_paused(holder.queue) OR NOT queuety.is_served(holder.queue, holder.handler)
        OR EXISTS (SELECT FROM unnest(picked) p WHERE p.id = holder.id)
    THEN
        RETURN;
    END IF;

    IF (own.queue, own.priority) = (holder.queue, holder.priority) AND (own.lane = holder.lane OR (
        key = queuety.limit_lock_key('queue', own.queue) AND CASE
            WHEN turn_at IS NULL THEN (own.available_at, job_id) < (holder.available_at, holder.id)
            ELSE turn_at <= (
                SELECT l.turn_at FROM queuety.find_lane(holder.queue, holder.priority, holder.lane) l) END))
    THEN
        RETURN;
    END IF;

    -- A single place is not kept empty for long while the holder's workers have no slot for it.
    settings := holder.settings;
    IF queuety.cost_in(settings) > 1 OR queuety.rate_cost_in(settings) > 1
        OR reserved.changed_at > clock_timestamp() - interval '1 s' OR EXISTS (
            SELECT FROM queuety.worker w WHERE w.asleep_since IS NOT NULL AND holder.handler = ANY (w.handlers)
                AND (w.queues IS NULL OR holder.queue = ANY (w.queues)))
    THEN
        holder_id := holder.id;
        cost_units := queuety.cost_in(settings);
        rate_cost := queuety.rate_cost_in(settings);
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
    key bigint;
    holder record;
BEGIN
    reserved_keys := '{}';
    FOREACH key IN ARRAY array_remove(ARRAY[group_key, window_key, queue_key], NULL) LOOP
        holder := queuety.reserved_against(job_id, key, turn_at, picked);
        CONTINUE WHEN holder.holder_id IS NULL;
        reserved_keys := reserved_keys || key;
        IF key = group_key THEN
            used.places := used.places + 1;
            used.group_units := used.group_units + holder.cost_units;
        ELSIF key = window_key THEN
            used.rate_units := used.rate_units + holder.rate_cost;
        ELSE
            used.queue_units := used.queue_units + holder.cost_units;
        END IF;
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
    WITH old AS MATERIALIZED (
        SELECT r.ctid, r.job_id FROM queuety.reservation r WHERE r.limit_key = key ORDER BY r.changed_at DESC LIMIT 1
    ), replaced AS (
        DELETE FROM queuety.reservation r WHERE r.ctid = (SELECT old.ctid FROM old WHERE old.job_id <> job)
    )
    INSERT INTO queuety.reservation SELECT key, job, clock_timestamp()
    WHERE NOT EXISTS (SELECT FROM old WHERE old.job_id = job);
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
            ELSE ARRAY[CASE WHEN visit.group_budget IS NULL THEN visit.group_key END] END);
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

-- For jobs that are being cancelled. The lanes that were parked for their sake may go on.
CREATE OR REPLACE FUNCTION queuety.end_reservations(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.reopen_limit(r.limit_key) FROM queuety.reservation r WHERE r.job_id = ANY (job_ids);
END $$;
