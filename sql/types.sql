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
    names CONSTANT text[] := '{lane_entry, admitted_job, refusal, claim_round}';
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
