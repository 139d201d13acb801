-- The types that a claim works with. No table stores them, so they can be edited here without a
-- migration. When they have changed, the installer replaces them. CASCADE then drops the functions
-- that take or return them, and those are created again afterwards.
--
-- Replacing them costs each claim that is waiting for the installer one error (XX000), after which
-- its worker tries again. So they are left alone when they have not changed.

CREATE OR REPLACE FUNCTION queuety.describe_types() RETURNS text[]
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(concat_ws(' ', c.relname, a.attname, a.atttypid::regtype) ORDER BY c.relname, a.attnum)
    FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND NOT a.attisdropped
    WHERE c.relnamespace = 'queuety'::regnamespace AND c.relkind = 'c'
$$;

DECLARE
    installed_types CONSTANT text[] := queuety.describe_types();
BEGIN
    DROP TYPE IF EXISTS queuety.claim_round, queuety.lane_entry, queuety.admitted_job, queuety.refusal
        CASCADE;

    -- A job's position in the order of its lane, and where its row is.
    CREATE TYPE queuety.lane_entry AS (available_at timestamptz, id bigint, row_id tid, payload_bytes int);

    -- A limited job that this claim has picked. Its row does not show yet that it counts against limits.
    CREATE TYPE queuety.admitted_job AS (queue text, held_group text, cost_units int);

    -- Why a job may not start now: 'group full', 'rate window', 'group budget' or 'queue budget'.
    -- `name` says which one, and `until` when a window opens.
    CREATE TYPE queuety.refusal AS (reason text, name text, until timestamptz);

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
        admitted queuety.admitted_job[],
        cursor jsonb,                    -- bookmarks and turns, which the worker keeps between claims
        used_bookmark boolean,           -- so jobs may have been missed at the front of a lane
        is_blocked boolean,              -- a job waits for room in a group or a budget
        is_contended boolean,            -- another claim held a lock that we needed, so try again soon
        wake_at timestamptz              -- when a job that could not be picked may become available
    );

    IF queuety.describe_types() = installed_types THEN
        RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back restores the old ones
    END IF;
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    NULL;
END;
