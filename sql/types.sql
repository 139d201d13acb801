-- The types that a claim works with. No table stores them, so they can be edited here without a
-- migration.
--
-- Every installation creates them anew, compares them with the old ones, and rolls that back if they
-- are the same. Replacing them costs each claim that is waiting for the installer one error (XX000),
-- after which its worker tries again.

CREATE OR REPLACE FUNCTION queuety.describe_types(names text[]) RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(concat_ws(' ', name, a.attname, a.atttypid::regtype) ORDER BY name, a.attnum)
    FROM unnest(names) name JOIN pg_attribute a ON a.attrelid = to_regclass('queuety.' || name)
    WHERE NOT a.attisdropped
$$;

DECLARE
    -- Only schema version 1 has admitted_job.
    names CONSTANT text[] :=
        '{lane_entry, admitted_job, refusal, limits, usage, turn, visit, candidate, lane_change, parking, level,
        claim_round}';
    old_description CONSTANT text[] := queuety.describe_types(names);
    old_types CONSTANT regtype[] :=
        array_remove(ARRAY(SELECT to_regtype('queuety.' || name) FROM unnest(names) name), NULL);
    old_type regtype;
    old_function regprocedure;
BEGIN
    FOREACH old_type IN ARRAY old_types LOOP
        EXECUTE format('ALTER TYPE %s RENAME TO %I', old_type, 'old_' || old_type::oid);
    END LOOP;

    -- A job's position in the order of its lane, and where its row is.
    CREATE TYPE queuety.lane_entry AS (available_at timestamptz, id bigint, row_id tid, payload_bytes int);

    -- The limits that apply to the jobs of a lane. Each is NULL if there is none.
    CREATE TYPE queuety.limits AS (
        group_name text, group_limit int, group_budget int, window_key text, rate_limit int, span interval);

    -- How much of those limits, and of the queue's budget, is taken.
    CREATE TYPE queuety.usage AS (places bigint, group_units bigint, rate_units bigint, queue_units bigint);

    -- Why a job may not start now. `reason` is one of closed_limit's, `name` says which limit, and
    -- `until` when a window opens.
    CREATE TYPE queuety.refusal AS (reason text, name text, until timestamptz);

    -- A lane whose turn has come, as its row in the directory has it.
    CREATE TYPE queuety.turn AS (row_id tid, turn_at timestamptz, first_at timestamptz, first_id bigint);

    -- A job at the front of such a lane. is_held says that this claim has locked it.
    CREATE TYPE queuety.candidate AS (
        available_at timestamptz, id bigint, row_id tid, payload_bytes int, handler text, options jsonb,
        is_held boolean);

    -- Such a lane once its row is locked, with its limits, the keys of their locks, and its first jobs.
    -- is_behind says that those come after jobs that someone else has locked. visit_lanes lists the states.
    CREATE TYPE queuety.visit AS (
        row_id tid, lane bigint, handler_lane bigint, turn_at timestamptz, waiting_since timestamptz,
        first_at timestamptz, first_id bigint, is_behind boolean, share int, state text, handler text,
        group_name text, group_limit int, group_budget int, window_key text, rate_limit int, span interval,
        group_key bigint, window_lock_key bigint, jobs queuety.candidate[]);

    -- What a claim writes to a lane's row.
    CREATE TYPE queuety.lane_change AS (
        row_id tid, turn_at timestamptz, first_at timestamptz, first_id bigint, waiting_since timestamptz,
        group_limit int, gate bigint);

    -- Why a lane is parked at a gate: its first job needs so many units of a window, or else room in a
    -- group. It is looked at again by `until` in any case.
    CREATE TYPE queuety.parking AS (
        gate bigint, limit_key bigint, handler_lane bigint, until timestamptz, window_key text, rate_limit int,
        span interval, units bigint);

    -- Where a claim stands with one priority of one queue.
    CREATE TYPE queuety.level AS (
        queue text,
        priority int,
        queue_budget int,                -- NULL if it has none
        queue_units bigint,              -- what running and picked jobs take of that
        is_queue_shared boolean,         -- jobs of several handlers may be holding it
        is_queue_reserved boolean,
        plain_jobs queuety.lane_entry[], -- the unlimited jobs that are next in order
        most int,                        -- limited jobs may fill the claim up to this many,
        entitled int,                    -- and up to this many even ahead of older plain jobs
        again tid[],                     -- the lanes that have more to give
        locked_lanes int,                -- how many lanes had a job that someone else has locked
        contended_lanes int,
        is_outranked boolean,            -- a limited job has given way to a plain one
        is_unfinished boolean,           -- it has visited as many lanes as one claim may
        is_closed boolean,               -- no further lane is worth a visit
        cut_at queuety.lane_entry        -- the job at which the claim must end, so that none overtakes it
    );

    -- What one claim has gathered so far.
    CREATE TYPE queuety.claim_round AS (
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
        wake_at timestamptz              -- when a job that could not be picked may become available
    );

    IF queuety.describe_types(names) = old_description THEN
        RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back restores the old ones
    END IF;

    -- Our functions that take or return the old types go with them, and are created again later.
    -- There is no CASCADE, so anything of the user's that depends on one stops the upgrade instead.
    FOR old_function IN
        SELECT p.oid FROM pg_proc p
        WHERE p.pronamespace = 'queuety'::regnamespace AND EXISTS (
            SELECT FROM pg_depend d JOIN pg_type t ON d.refobjid IN (t.oid, t.typarray)
            WHERE (d.classid, d.objid) = ('pg_proc'::regclass, p.oid) AND t.oid = ANY (old_types))
    LOOP
        EXECUTE format('DROP FUNCTION %s', old_function);
    END LOOP;
    EXECUTE format('DROP TYPE %s', array_to_string(old_types, ', '));
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    NULL;
END;
