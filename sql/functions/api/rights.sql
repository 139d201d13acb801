-- Who may call what. This file is applied after every other.

CREATE OR REPLACE FUNCTION queuety.needs_of(kind text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE kind
        WHEN 'dispatcher' THEN '{connect, dispatch}'
        WHEN 'reader' THEN '{connect, read}'
        WHEN 'worker' THEN '{connect, dispatch, read, work}'
        WHEN 'operator' THEN '{connect, dispatch, read, operate}' END::text[]
$$;

-- Every function of ours, with its entry in the list above if it has one.
CREATE OR REPLACE FUNCTION queuety.own_functions(api_schema text)
RETURNS TABLE (signature regprocedure, need text, pins_plans boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT p.oid, e.need, e.pins_plans AND n.nspname = 'queuety'
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    LEFT JOIN queuety.entry_points() e
        ON (n.nspname, p.proname::text) IN (('queuety', e.name), (api_schema, 'queuety_' || e.name))
    WHERE n.nspname = 'queuety' OR (
        e.name IS NOT NULL AND p.proowner = (SELECT relowner FROM pg_class WHERE oid = 'queuety.job'::regclass))
$$;

CREATE OR REPLACE FUNCTION queuety.apply_grants(api_schema text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    grantee record;
    signature regprocedure;
BEGIN
    FOR grantee IN
        SELECT g.role_name, queuety.needs_of(g.kind) AS needs FROM queuety.grantee g
        JOIN pg_roles r ON r.rolname = g.role_name
        -- A role whose use of the schema was revoked by hand stays out.
        WHERE has_schema_privilege(r.oid, 'queuety', 'USAGE')
    LOOP
        FOR signature IN
            SELECT f.signature FROM queuety.own_functions(api_schema) f WHERE f.need = ANY (grantee.needs)
        LOOP
            EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %I', signature, grantee.role_name);
        END LOOP;
        IF 'read' = ANY (grantee.needs) THEN
            EXECUTE format('GRANT SELECT ON %1$I.queuety_jobs, %1$I.queuety_batches TO %2$I',
                api_schema, grantee.role_name);
        END IF;
    END LOOP;
END $$;

-- For the schema's owner.
CREATE OR REPLACE FUNCTION queuety.grant_role(role_name text, kind text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    api_schema CONSTANT text := (SELECT i.api_schema FROM queuety.installation i);
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN queuety.needs_of(kind) IS NULL
            THEN format('expected dispatcher, worker, operator or reader, got %L', kind)
        WHEN NOT EXISTS (SELECT FROM pg_roles r WHERE r.rolname = role_name)
            THEN format('there is no role %L; create it first', role_name) END);
    -- If the role's use of the schema was revoked by hand, its earlier grants must not come back.
    DELETE FROM queuety.grantee g WHERE g.role_name = grant_role.role_name
        AND NOT has_schema_privilege(grant_role.role_name, 'queuety', 'USAGE');
    INSERT INTO queuety.grantee VALUES (role_name, kind) ON CONFLICT DO NOTHING;
    EXECUTE format('GRANT USAGE ON SCHEMA queuety, %I TO %I', api_schema, role_name);
    PERFORM queuety.apply_grants(api_schema);
END $$;

-- For the schema's owner. The API schema may hold other things, so the role keeps its use of that.
CREATE OR REPLACE FUNCTION queuety.revoke_role(role_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    api_schema CONSTANT text := (SELECT i.api_schema FROM queuety.installation i);
    signature regprocedure;
BEGIN
    DELETE FROM queuety.grantee g WHERE g.role_name = revoke_role.role_name;
    PERFORM queuety.refuse(format('the role %L has no grant to revoke', role_name)) WHERE NOT FOUND;
    -- The owner's rights do not come from a grant, and a dropped role has none left.
    IF NOT EXISTS (SELECT FROM pg_roles r WHERE r.rolname = role_name
        AND r.oid <> (SELECT relowner FROM pg_class WHERE oid = 'queuety.job'::regclass))
    THEN
        RETURN;
    END IF;
    FOR signature IN SELECT f.signature FROM queuety.own_functions(api_schema) f LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM %I', signature, role_name);
    END LOOP;
    EXECUTE format('REVOKE ALL ON %1$I.queuety_jobs, %1$I.queuety_batches FROM %2$I',
        api_schema, role_name);
    EXECUTE format('REVOKE ALL ON SCHEMA queuety FROM %I', role_name);
END $$;

DECLARE
    own record;
BEGIN
    FOR own IN SELECT * FROM queuety.own_functions(api_schema) LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', own.signature);
        CONTINUE WHEN own.need IS NULL;
        EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp',
            own.signature);
        -- A queue's statistics are always wrong, since it was either empty or full when it was
        -- analysed. So each query is planned once, and may read tables only through indexes.
        CONTINUE WHEN NOT own.pins_plans;
        EXECUTE format('ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off '
            'SET jit = off SET plan_cache_mode = force_generic_plan', own.signature);
    END LOOP;
    PERFORM queuety.apply_grants(api_schema);
END;
