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

-- Gives up the job's reservations at these limits, whose locks the caller holds.
CREATE OR REPLACE FUNCTION queuety.give_up_reservations(job bigint, keys bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queuety.reservation r WHERE r.job_id = job AND r.limit_key + 0 = ANY (keys);
    IF FOUND THEN
        PERFORM queuety.announce_room();
    END IF;
END $$;

-- For jobs that are being cancelled. The lanes that were parked for their sake may go on.
CREATE OR REPLACE FUNCTION queuety.end_reservations(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.reopen_limit(r.limit_key) FROM queuety.reservation r WHERE r.job_id = ANY (job_ids);
END $$;
