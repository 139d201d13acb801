-- The roles that `queuety-pg grant` has recorded in queuety.grantee, and the two commands that change
-- that record. Beside its kinds, a role has the row 'shut out' once migrate has seen that its use of
-- the schema was revoked by hand. Unlike the revocation itself, that row is in every dump.

CREATE OR REPLACE FUNCTION queuety.needs_of(kind text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE kind
        WHEN 'dispatcher' THEN '{connect, dispatch}'
        WHEN 'reader' THEN '{connect, read}'
        WHEN 'worker' THEN '{connect, dispatch, read, work}'
        WHEN 'operator' THEN '{connect, dispatch, read, operate}' END::text[]
$$;

-- Whether the installation was restored without its privileges, and has not been repaired since. The
-- sign is an inner function with the privileges that a new function gets, since migrate never leaves
-- one so. Default privileges that keep PUBLIC out spoil that sign, and then the schema must bear it too.
CREATE OR REPLACE FUNCTION queuety.has_lost_privileges() RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.proacl IS NULL OR (
        p.proacl IN (
            SELECT d.defaclacl FROM pg_default_acl d WHERE d.defaclnamespace = 0 AND d.defaclobjtype = 'f')
        AND (has_function_privilege('public', p.oid, 'EXECUTE') OR n.nspacl IS NULL))
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE p.oid = 'queuety.needs_of(text)'::regprocedure
$$;

-- A role's `standing` is one of these:
--   admitted  It may use the schema, and so is due the privileges of its kinds.
--   lost      A restore took its privileges, and migrate will admit it again.
--   shut out  It may not use the schema, and no restore explains that. Only a new grant admits it.
--   absent    There is no such role.
-- The owner is left out, because its rights do not come from a grant.
CREATE OR REPLACE FUNCTION queuety.granted_roles()
RETURNS TABLE (name text, id oid, kinds text[], standing text, is_marked boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT g.role_name, r.oid, g.kinds,
        CASE
            WHEN r.oid IS NULL THEN 'absent'
            WHEN r.oid IN (
                SELECT item.grantee FROM pg_namespace n, aclexplode(n.nspacl) item
                WHERE n.nspname = 'queuety' AND item.privilege_type = 'USAGE') THEN 'admitted'
            -- A restore takes everything, so a role that has a privilege left lost the rest by hand.
            WHEN NOT g.is_marked AND queuety.has_lost_privileges() AND r.oid NOT IN (
                SELECT item.grantee FROM pg_proc p, aclexplode(p.proacl) item
                WHERE p.oid = 'queuety.schema_version()'::regprocedure
                EXCEPT
                SELECT item.grantee FROM pg_default_acl d, aclexplode(d.defaclacl) item
                WHERE d.defaclnamespace = 0 AND d.defaclobjtype = 'f') THEN 'lost'
            ELSE 'shut out' END,
        g.is_marked
    FROM (
        SELECT role_name, array_remove(array_agg(kind ORDER BY kind), 'shut out') AS kinds,
            bool_or(kind = 'shut out') AS is_marked
        FROM queuety.grantee GROUP BY role_name
    ) g LEFT JOIN pg_roles r ON r.rolname = g.role_name
    WHERE r.oid IS DISTINCT FROM queuety.owner()
$$;

CREATE OR REPLACE FUNCTION queuety.admit_role(api_schema text, role_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
BEGIN
    -- Where the API schema is not ours to grant, PUBLIC can usually use it already.
    EXECUTE format('GRANT USAGE ON SCHEMA queuety, %I TO %I', api_schema, role_name);
END $$;

-- For the schema's owner.
CREATE OR REPLACE FUNCTION queuety.grant_role(role_name text, kind text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    api_schema CONSTANT text := (SELECT i.api_schema FROM queuety.installation i);
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN queuety.needs_of(kind) IS NULL
            THEN format('expected dispatcher, worker, operator or reader, got %L', kind)
        WHEN NOT EXISTS (SELECT FROM pg_roles r WHERE r.rolname = role_name)
            THEN format('there is no role %L; create it first', role_name) END);
    PERFORM queuety.restore_rights(api_schema);

    -- If the role was shut out, its earlier grants must not come back with this one.
    IF EXISTS (SELECT FROM queuety.granted_roles() r WHERE r.name = role_name AND r.standing = 'shut out')
    THEN
        PERFORM queuety.revoke_role(role_name);
    END IF;
    INSERT INTO queuety.grantee VALUES (role_name, kind) ON CONFLICT DO NOTHING;
    PERFORM queuety.admit_role(api_schema, role_name);
    PERFORM queuety.apply_grants(api_schema);
    PERFORM queuety.refuse(format(
        'the schema queuety belongs to another role; have it run ALTER SCHEMA queuety OWNER TO %s',
        queuety.owner()::regrole))
    WHERE NOT has_schema_privilege(role_name, 'queuety', 'USAGE');
END $$;

-- For the schema's owner. It takes what was granted by hand too, and accepts PUBLIC. The API schema
-- may hold other things, so the role keeps its use of that.
CREATE OR REPLACE FUNCTION queuety.revoke_role(role_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    api_schema CONSTANT text := (SELECT i.api_schema FROM queuety.installation i);
    role_id CONSTANT oid := coalesce((SELECT r.oid FROM pg_roles r WHERE r.rolname = role_name),
        CASE WHEN lower(role_name) = 'public' THEN 0::oid END);
    objects text[];
    heirs text;
BEGIN
    PERFORM pg_advisory_xact_lock(1903519097, 1);
    SELECT array_agg(h.object),
        string_agg(DISTINCT queuety.role_label(h.grantee), ', ') FILTER (WHERE h.grantee <> role_id)
    INTO objects, heirs
    FROM queuety.held_privileges(api_schema) h
    WHERE role_id IN (h.grantee, h.passed_on_by) AND NOT h.is_owners;

    DELETE FROM queuety.grantee g WHERE g.role_name = revoke_role.role_name;
    PERFORM queuety.refuse(format('the role %L has no grant to revoke', role_name))
    WHERE NOT FOUND AND objects IS NULL;

    -- This comes first, because revoking may wipe out the sign of a restore.
    PERFORM queuety.restore_rights(api_schema);
    PERFORM queuety.withdraw(api_schema, role_id, objects);
    PERFORM queuety.apply_grants(api_schema);
    PERFORM queuety.warn(format('what %s had passed on to %s is revoked too', role_id::regrole, heirs))
    WHERE heirs IS NOT NULL;
END $$;
