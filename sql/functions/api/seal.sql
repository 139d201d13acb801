-- Secures what this installation has just created or replaced. This file is applied after every other.
-- install.sql has noted in `earlier_rows` what was there before.

DECLARE
    written record;
    inherited record;
BEGIN
    FOR written IN
        SELECT o.*, e.pins_plans FROM queuety.objects(api_schema) o
        LEFT JOIN pg_proc p ON o.kind = 'function' AND p.oid = o.id
        LEFT JOIN queuety.entry_points() e ON e.name = p.proname
        WHERE o.kind <> 'schema' AND o.row_id IS DISTINCT FROM (earlier_rows ->> o.key)::tid
    LOOP
        -- A superuser's CREATE OR REPLACE leaves an object with its owner, who could change it later.
        PERFORM queuety.refuse(format('%s has a name that queuety-pg needs, but belongs to %s; drop it',
            written.name, written.owner::regrole))
        WHERE written.owner <> queuety.owner();

        CONTINUE WHEN written.kind <> 'function' OR written.need IS NULL;
        PERFORM queuety.secure(written.id);
        -- A queue's statistics are always wrong, since it was either empty or full when it was
        -- analysed. So each query is planned once, and may read tables only through indexes.
        CONTINUE WHEN written.pins_plans IS NOT true;
        EXECUTE format('ALTER FUNCTION %s SET enable_seqscan = off SET enable_bitmapscan = off '
            'SET jit = off SET plan_cache_mode = force_generic_plan', written.name);
    END LOOP;

    -- A new function is open to PUBLIC, and default privileges may open any new object to anyone.
    FOR inherited IN
        SELECT h.object, h.grantee FROM queuety.held_privileges(api_schema) h
        WHERE NOT earlier_rows ? h.key AND NOT h.is_owners
        UNION
        SELECT format('schema %I', n.nspname), item.grantee FROM pg_namespace n, aclexplode(n.nspacl) item
        WHERE n.nspname = api_schema AND NOT earlier_rows ? concat(n.tableoid, '/', n.oid)
            AND item.grantee <> n.nspowner
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s', inherited.object, queuety.role_label(inherited.grantee));
    END LOOP;
    PERFORM queuety.apply_grants(api_schema);
END;
