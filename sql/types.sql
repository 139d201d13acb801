-- The types that a worker's calls work with. No table stores them, so they can be edited here without a
-- migration.

-- Creates a composite type, or alters it to have these attributes. It is never replaced, because a
-- claim that is waiting for the installer knows it by its oid.
CREATE OR REPLACE FUNCTION queuety.define_type(type_name text, attributes text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    existing CONSTANT regclass := to_regclass('queuety.' || type_name);
    changes text;
BEGIN
    EXECUTE format('CREATE TYPE queuety.%I AS (%s)',
        CASE WHEN existing IS NULL THEN type_name ELSE 'wanted' END, attributes);
    IF existing IS NULL THEN
        RETURN;
    END IF;

    -- Attributes can be added only at the end, so all from the first difference on are made again.
    WITH attribute AS (
        SELECT a.attrelid = existing AS is_old, a.attname AS name, a.atttypid::regtype AS type,
            row_number() OVER (PARTITION BY a.attrelid ORDER BY a.attnum) AS place
        FROM pg_attribute a WHERE a.attrelid IN (existing, to_regclass('queuety.wanted')) AND NOT a.attisdropped
    )
    SELECT string_agg(CASE WHEN a.is_old THEN format('DROP ATTRIBUTE %I', a.name)
        ELSE format('ADD ATTRIBUTE %I %s', a.name, a.type) END, ', ' ORDER BY NOT a.is_old, a.place)
    INTO changes FROM attribute a
    WHERE a.place >= (
        SELECT b.place FROM attribute b GROUP BY b.place, b.name, b.type HAVING count(*) = 1 ORDER BY 1 LIMIT 1);
    DROP TYPE queuety.wanted;
    IF changes IS NOT NULL THEN
        EXECUTE format('ALTER TYPE %s %s', existing, changes);
    END IF;
END $$;

-- A job's position in the order of its lane, and where its row is.
PERFORM queuety.define_type('lane_entry', $$available_at timestamptz, id bigint, row_id tid, payload_bytes int$$);

-- The limits that apply to the jobs of a lane. Each is NULL if there is none.
PERFORM queuety.define_type('limits', $$
    group_name text, group_limit int, group_budget int, window_key text, rate_limit int, span interval$$);

-- How much of those limits, and of the queue's budget, is taken.
PERFORM queuety.define_type('usage', $$places bigint, group_units bigint, rate_units bigint, queue_units bigint$$);

-- Why a job may not start now. `reason` is one of closed_limit's, or 'reserved'. `name` says which
-- limit, or for which job, and `until` when a window opens.
PERFORM queuety.define_type('refusal', $$reason text, name text, until timestamptz$$);

-- A lane whose turn has come, as its row in the directory has it.
PERFORM queuety.define_type('turn', $$row_id tid, turn_at timestamptz, first_at timestamptz, first_id bigint$$);

-- A job at the front of such a lane. is_held says that this claim has locked it.
PERFORM queuety.define_type('candidate', $$
    available_at timestamptz, id bigint, row_id tid, payload_bytes int, handler text, options jsonb,
    is_held boolean$$);

-- Such a lane once its row is locked, with its limits, the keys of their locks, and its first jobs.
-- is_behind says that those come after jobs that someone else has locked. visit_lanes lists the states.
PERFORM queuety.define_type('visit', $$
    row_id tid, lane bigint, handler_lane bigint, turn_at timestamptz, waiting_since timestamptz,
    first_at timestamptz, first_id bigint, is_behind boolean, share int, state text, handler text,
    group_name text, group_limit int, group_budget int, window_key text, rate_limit int, span interval,
    group_key bigint, window_lock_key bigint, simple_group text, jobs queuety.candidate[]$$);

-- What a claim writes to a lane's row.
PERFORM queuety.define_type('lane_change', $$
    row_id tid, turn_at timestamptz, first_at timestamptz, first_id bigint, waiting_since timestamptz,
    group_limit int, simple_group text, gate bigint$$);

-- Why a lane is parked at a gate: its first job needs so many units of a window, or else room in a
-- group. It is looked at again by `until` in any case.
PERFORM queuety.define_type('parking', $$
    gate bigint, limit_key bigint, handler_lane bigint, waiting_since timestamptz, until timestamptz,
    window_key text, rate_limit int, span interval, units bigint$$);

-- Where a claim stands with one priority of one queue.
PERFORM queuety.define_type('level', $$
    queue text,
    priority int,
    queue_budget int,                -- NULL if it has none
    queue_units bigint,              -- what running and picked jobs take of that
    is_queue_shared boolean,         -- jobs of several handlers may be holding it
    is_queue_reserved boolean,
    plain_jobs queuety.lane_entry[], -- the unlimited jobs that are next in order
    places int,                      -- the oldest jobs, limited or plain, may fill the claim up to this many;
    most int,                        -- limited jobs may fill the claim up to this many,
    entitled int,                    -- and up to this many even ahead of older plain jobs
    again tid[],                     -- the lanes that have more to give
    locked_lanes int,                -- how many lanes had a job that someone else has locked
    contended_lanes int,
    is_outranked boolean,            -- a limited job has given way to a plain one
    is_unfinished boolean,           -- it has visited as many lanes as one claim may
    is_closed boolean,               -- no further lane is worth a visit
    cut_at queuety.lane_entry        -- the job at which the claim must end, so that none overtakes it
$$);

-- What one claim has gathered so far.
PERFORM queuety.define_type('claim_round', $$
    at timestamptz,                  -- when the claim began
    published jsonb,                 -- the settings of each of the worker's handlers
    plain_lanes bigint[],            -- the lanes of those handlers that have no limits
    limited_lanes bigint[],          -- the lanes of those that have
    slots int,                       -- how many jobs could start at once
    wanted int,                      -- that number, plus those to claim ahead
    picked queuety.lane_entry[],
    picked_bytes bigint,
    taken_keys bigint[],             -- the groups and queue budgets that the picked jobs count against,
    taken_places int[],              -- how many of those jobs each has,
    taken_units bigint[],            -- and their cost
    listed_groups text[],            -- the groups and queues whose running lists must be written
    listed_queues text[],
    first_ids bigint[],              -- picked jobs that must not wait in the worker
    lanes_marked_until timestamptz,  -- when a bookmark in the directory that it has used expires
    lanes_left int,                  -- how many more lanes it may lock the limits of
    cursor jsonb,                    -- bookmarks and turns, which the worker keeps between claims
    used_bookmark boolean,           -- so jobs may have been missed at the front of a lane
    is_blocked boolean,              -- a job waits for room in a group or a budget
    is_contended boolean,            -- others held the lock of a limit, so try again soon
    has_timed_jobs boolean,          -- it relies on the worker's promise, the cursor's start_within
    wake_at timestamptz,             -- when a job that could not be picked may become available
    budgets_opened int,              -- how often it has locked and counted a queue's budget
    lanes_with_steps bigint[]        -- the lanes of the handlers that have had a job with steps, or NULL
$$);

-- An entry of store_steps, as the worker protocol describes it.
PERFORM queuety.define_type('step_entry', $$
    id bigint, claim bigint, name text, kind text, result json, microseconds bigint, seconds jsonb, signal text$$);

DROP TYPE IF EXISTS queuety.admitted_job;
