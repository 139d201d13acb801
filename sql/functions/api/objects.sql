-- The objects that rights are held on. They are found in the catalogs, so that none needs listing.

-- The role that owns the installation, and that the entry points run as.
CREATE OR REPLACE FUNCTION queuety.owner() RETURNS oid
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.relowner FROM pg_class c WHERE c.oid = 'queuety.job'::regclass
$$;

-- Our schema, what is in it, and whatever has one of our public names in the API schema. The public
-- view queuety_NAME goes with the view queuety.NAME, just as the functions do.
--
-- `kind` and `name` are as GRANT takes them, and `need` is what a role must be allowed to do to get
-- a grant. `key` tells objects apart across catalogs, and `row_id` changes when one is replaced.
-- The conditions with LIKE only spare a large database the joins.
CREATE OR REPLACE FUNCTION queuety.objects(api_schema text)
RETURNS TABLE (
    kind text, name text, id oid, key text, row_id tid, owner oid, acl aclitem[], need text, is_ours boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH found (kind, name, catalog, id, row_id, owner, acl, need, is_ours) AS (
        SELECT 'schema', 'queuety', n.tableoid, n.oid, n.ctid, n.nspowner,
            coalesce(n.nspacl, acldefault('n', n.nspowner)), 'connect', true
        FROM pg_namespace n WHERE n.nspname = 'queuety'
        UNION ALL
        SELECT 'function', p.oid::regprocedure::text, p.tableoid, p.oid, p.ctid, p.proowner,
            coalesce(p.proacl, acldefault('f', p.proowner)), e.need,
            -- The owner may have overloaded a public name, and such a function was never secured.
            p.proowner = (SELECT queuety.owner()) AND p.prokind = 'f'
                AND (n.nspname = 'queuety' OR p.prosecdef OR queuety.has_fixed_path(p.proconfig))
        FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
        LEFT JOIN (
            SELECT named.schema, named.name, e.need FROM queuety.entry_points() e,
                LATERAL (VALUES ('queuety', e.name), (api_schema, 'queuety_' || e.name)) named (schema, name)
        ) e ON (e.schema, e.name) = (n.nspname::text, p.proname::text)
        WHERE (p.pronamespace = 'queuety'::regnamespace OR p.proname LIKE 'queuety%')
            AND (n.nspname = 'queuety' OR e.need IS NOT NULL)
        UNION ALL
        SELECT CASE c.relkind WHEN 'S' THEN 'sequence' ELSE 'table' END, c.oid::regclass::text,
            c.tableoid, c.oid, c.ctid, c.relowner,
            coalesce(c.relacl, acldefault(CASE c.relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", c.relowner)),
            CASE WHEN twin.oid IS NOT NULL THEN 'read' END, c.relowner = (SELECT queuety.owner())
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_class twin ON twin.relnamespace = 'queuety'::regnamespace AND twin.relkind = 'v'
            AND (n.nspname::text, c.relname::text) = (api_schema, 'queuety_' || twin.relname)
        WHERE c.relkind IN ('r', 'p', 'v', 'm', 'S')
            AND (c.relnamespace = 'queuety'::regnamespace OR c.relname LIKE 'queuety%')
            AND (n.nspname = 'queuety' OR twin.oid IS NOT NULL)
    )
    SELECT f.kind, f.name, f.id, concat(f.catalog, '/', f.id), f.row_id, f.owner, f.acl, f.need, f.is_ours
    FROM found f
    -- An extension lands in our schema if a role named queuety creates it.
    WHERE 'e' <> ALL (SELECT d.deptype FROM pg_depend d WHERE (d.classid, d.objid) = (f.catalog, f.id))
$$;

-- Every function of ours, with its entry in entry_points.sql if it has one.
CREATE OR REPLACE FUNCTION queuety.own_functions(api_schema text)
RETURNS TABLE (signature regprocedure, need text, pins_plans boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT o.id, o.need, e.pins_plans
    FROM queuety.objects(api_schema) o JOIN pg_proc p ON p.oid = o.id
    LEFT JOIN queuety.entry_points() e ON e.name = p.proname
    WHERE o.kind = 'function' AND o.is_ours
$$;

CREATE OR REPLACE FUNCTION queuety.has_fixed_path(settings text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce('search_path=pg_catalog, pg_temp' = ANY (settings), false)
$$;

-- The entry points that do not run as the owner with a fixed search_path.
CREATE OR REPLACE FUNCTION queuety.unsecured_entry_points(api_schema text) RETURNS SETOF regprocedure
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT f.signature FROM queuety.own_functions(api_schema) f JOIN pg_proc p ON p.oid = f.signature
    WHERE f.need IS NOT NULL AND NOT (p.prosecdef AND queuety.has_fixed_path(p.proconfig))
$$;

CREATE OR REPLACE FUNCTION queuety.secure(entry_point regprocedure) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = pg_catalog, pg_temp', entry_point);
END $$;
