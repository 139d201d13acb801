-- The privileges that roles hold on our objects, and those that they ought to hold.

-- A role as GRANT takes it. An access control list has 0 for PUBLIC.
CREATE OR REPLACE FUNCTION queuety.role_label(role_id oid) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE role_id WHEN 0 THEN 'PUBLIC' ELSE role_id::regrole::text END
$$;

-- `privilege` and `object` are as GRANT takes them, such as 'SELECT (payload)' and 'table queuety.job'.
CREATE OR REPLACE FUNCTION queuety.held_privileges(api_schema text)
RETURNS TABLE (
    grantee oid, privilege text, object text, kind text, key text, is_grantable boolean,
    is_owners boolean, passed_on_by oid)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT item.grantee, item.privilege_type || list.columns, o.kind || ' ' || o.name, o.kind, o.key,
        item.is_grantable, item.grantee IN (o.owner, (SELECT queuety.owner())),
        nullif(nullif(item.grantor, o.owner), (SELECT queuety.owner()))
    FROM queuety.objects(api_schema) o,
        LATERAL (
            SELECT '', o.acl
            UNION ALL
            SELECT format(' (%I)', a.attname), a.attacl FROM pg_attribute a
            WHERE o.kind = 'table' AND a.attrelid = o.id AND a.attacl IS NOT NULL AND NOT a.attisdropped
        ) list (columns, acl),
        aclexplode(list.acl) item
    WHERE o.is_ours
$$;

CREATE OR REPLACE FUNCTION queuety.due_privileges(api_schema text)
RETURNS TABLE (grantee oid, privilege text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT r.id,
        CASE o.kind WHEN 'schema' THEN 'USAGE' WHEN 'function' THEN 'EXECUTE' ELSE 'SELECT' END,
        o.kind || ' ' || o.name
    FROM queuety.granted_roles() r, unnest(r.kinds) AS granted (kind), queuety.objects(api_schema) o
    WHERE r.standing = 'admitted' AND o.is_ours AND o.need = ANY (queuety.needs_of(granted.kind))
$$;

CREATE OR REPLACE FUNCTION queuety.missing_privileges(api_schema text)
RETURNS TABLE (grantee oid, privilege text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT * FROM queuety.due_privileges(api_schema)
    EXCEPT
    SELECT h.grantee, h.privilege, h.object FROM queuety.held_privileges(api_schema) h
$$;

-- What was granted by hand, or by default privileges when something else than migrate made the object.
CREATE OR REPLACE FUNCTION queuety.stray_privileges(api_schema text)
RETURNS TABLE (grantee oid, privilege text, object text, kind text, is_grantable boolean)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT DISTINCT h.grantee, h.privilege, h.object, h.kind, h.is_grantable
    FROM queuety.held_privileges(api_schema) h
    WHERE NOT h.is_owners AND (h.is_grantable
        OR (h.grantee, h.privilege, h.object) NOT IN (SELECT * FROM queuety.due_privileges(api_schema)))
$$;

CREATE OR REPLACE FUNCTION queuety.apply_grants(api_schema text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    missing record;
BEGIN
    FOR missing IN SELECT * FROM queuety.missing_privileges(api_schema) m ORDER BY m.grantee LOOP
        EXECUTE format('GRANT %s ON %s TO %s', missing.privilege, missing.object, missing.grantee::regrole);
    END LOOP;
END $$;

-- Takes all that these roles hold on these objects, and all that they have passed on. It leaves what
-- other roles have passed on to them.
CREATE OR REPLACE FUNCTION queuety.revoke_privileges(api_schema text, role_ids oid[], objects text[])
RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = error AS $$
DECLARE
    held record;
BEGIN
    -- CASCADE reaches a grant on a column only from a grant option on that very column.
    FOR held IN
        SELECT * FROM queuety.held_privileges(api_schema) h
        WHERE h.passed_on_by = ANY (role_ids) AND h.object = ANY (objects) AND h.kind = 'table'
    LOOP
        EXECUTE format('GRANT %s ON %s TO %s WITH GRANT OPTION',
            held.privilege, held.object, held.passed_on_by::regrole);
    END LOOP;
    FOR held IN
        SELECT DISTINCT h.object, h.grantee FROM queuety.held_privileges(api_schema) h
        WHERE h.grantee = ANY (role_ids) AND h.object = ANY (objects) AND NOT h.is_owners
    LOOP
        EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', held.object, queuety.role_label(held.grantee));
    END LOOP;
END $$;

-- Leaves a role nothing on these objects, whoever granted it.
CREATE OR REPLACE FUNCTION queuety.withdraw(api_schema text, role_id oid, objects text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    involved oid[];
    grants_to_keep text[];
    statement text;
BEGIN
    PERFORM queuety.revoke_privileges(api_schema, ARRAY[role_id], objects);

    -- Only a grant's maker can revoke it, and we cannot act as another role. So we clear each object
    -- on which the role still holds something, and give all the others theirs again as the owner.
    objects := ARRAY(SELECT h.object FROM queuety.held_privileges(api_schema) h
        WHERE h.grantee = role_id AND h.object = ANY (objects) AND NOT h.is_owners);
    SELECT array_agg(h.grantee) || array_agg(h.passed_on_by),
        array_agg(format('GRANT %s ON %s TO %s %s', h.privilege, h.object, queuety.role_label(h.grantee),
            CASE WHEN h.is_grantable THEN 'WITH GRANT OPTION' END)) FILTER (WHERE h.grantee <> role_id)
    INTO involved, grants_to_keep
    FROM queuety.held_privileges(api_schema) h WHERE h.object = ANY (objects) AND NOT h.is_owners;
    PERFORM queuety.revoke_privileges(api_schema, involved, objects);
    FOREACH statement IN ARRAY coalesce(grants_to_keep, '{}') LOOP
        EXECUTE statement;
    END LOOP;

    -- That fails without an error on a schema that belongs to another role.
    PERFORM queuety.refuse(format('only the owner of %s can revoke %s on it from %s',
        h.object, h.privilege, queuety.role_label(role_id)))
    FROM queuety.held_privileges(api_schema) h
    WHERE h.grantee = role_id AND h.object = ANY (objects) AND NOT h.is_owners;
END $$;
