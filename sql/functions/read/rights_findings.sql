-- The findings about who can do what. See installation_findings.sql.

-- The first of a list, and how many more there are.
CREATE OR REPLACE FUNCTION queuety.sample(items text[]) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT items[1] || coalesce(' and ' || nullif(cardinality(items) - 1, 0)::text || ' more', '')
$$;

-- The command `queuety-pg grant` or `revoke` for a role, ready to be pasted into a shell.
CREATE OR REPLACE FUNCTION queuety.role_command(verb text, role_name text, kind text = NULL) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT format('`queuety-pg %s %s%s`', verb,
        CASE WHEN role_name ~ '^\w+$' THEN role_name
            ELSE '''' || replace(role_name, '''', '''\''''') || '''' END,
        ' --as ' || kind)
$$;

CREATE OR REPLACE FUNCTION queuety.granted_role_findings(api_schema text)
RETURNS TABLE (level text, message text, remedy text)
LANGUAGE sql STABLE AS $$
    SELECT f.level,
        format('the role %I was granted %s, but %s', r.name, array_to_string(r.kinds, ' and '), f.fault),
        f.remedy
    FROM queuety.granted_roles() r LEFT JOIN pg_namespace api ON api.nspname = api_schema,
        LATERAL (SELECT string_agg(queuety.role_command('grant', r.name, kind), ' and ')
            FROM unnest(r.kinds) kind) AS again (commands),
        queuety.role_command('revoke', r.name) AS revoke_command,
        LATERAL (VALUES
            (r.standing = 'lost', 'problem', 'has lost its rights in a restore', 'run `queuety-pg migrate`'),
            (r.standing = 'shut out', 'warning', 'may not use the schema queuety, so migrate leaves it out',
                format('run %s to take all that it has left, or %s', revoke_command, again.commands)),
            (r.standing = 'absent', 'warning', 'does not exist',
                format('create it and run %s, or forget it with %s', again.commands, revoke_command)),
            (r.standing = 'admitted' AND NOT has_schema_privilege(r.id, api.oid, 'USAGE'), 'warning',
                format('may not use the schema %I, which has the public functions', api_schema),
                format('run GRANT USAGE ON SCHEMA %I TO %I', api_schema, r.name))
        ) AS f (applies, level, fault, remedy)
    WHERE f.applies ORDER BY r.name
$$;

CREATE OR REPLACE FUNCTION queuety.privilege_findings(api_schema text)
RETURNS TABLE (level text, message text, remedy text)
LANGUAGE sql STABLE SET jit = off AS $$
    WITH stray AS (
        SELECT s.*, s.grantee = 0 AND s.kind = 'function' AS is_open_function
        FROM queuety.stray_privileges(api_schema) s
    )
    SELECT 'problem', format('PUBLIC can call %s', queuety.sample(array_agg(s.object ORDER BY s.object))),
        'run `queuety-pg migrate`'
    FROM stray s WHERE s.is_open_function HAVING count(*) > 0
    UNION ALL
    SELECT 'problem',
        format('the role %s lacks %s', m.grantee::regrole,
            queuety.sample(array_agg(m.privilege || ' on ' || m.object ORDER BY m.object))),
        'run `queuety-pg migrate`'
    FROM queuety.missing_privileges(api_schema) m GROUP BY m.grantee
    UNION ALL
    SELECT 'problem', format('%s does not run as the owner with a fixed search_path', f),
        'run `queuety-pg migrate`'
    FROM queuety.unsecured_entry_points(api_schema) f
    UNION ALL
    SELECT 'warning',
        format('%s holds rights that `queuety-pg grant` did not give: %s',
            coalesce('the role ' || quote_ident(r.rolname), 'PUBLIC'),
            queuety.sample(array_agg(
                s.privilege || ' on ' || s.object
                    || CASE WHEN s.is_grantable THEN ' with grant option' ELSE '' END
                ORDER BY s.object, s.privilege))),
        format('run %s, and then grant only what is needed',
            queuety.role_command('revoke', coalesce(r.rolname, 'PUBLIC')))
    FROM stray s LEFT JOIN pg_roles r ON r.oid = s.grantee
    -- A role that is shut out has its own finding.
    WHERE NOT s.is_open_function
        AND s.grantee NOT IN (SELECT g.id FROM queuety.granted_roles() g WHERE g.standing = 'shut out')
    GROUP BY r.rolname
$$;

-- A member of the owner, as every superuser is, can do everything anyway. Any other role gains by what
-- it owns: a call may go to its overload, and its trigger runs with the rights of the entry point.
CREATE OR REPLACE FUNCTION queuety.ownership_findings(api_schema text)
RETURNS TABLE (level text, message text, remedy text)
LANGUAGE sql STABLE SET jit = off AS $$
    WITH found AS (SELECT * FROM queuety.objects(api_schema))
    SELECT 'warning',
        format('the role %s, which does not own the installation, owns %s', o.owner::regrole,
            queuety.sample(array_agg(o.kind || ' ' || o.name ORDER BY o.kind, o.name))),
        format('drop or rename what is no part of queuety-pg, and make %s the owner of the rest',
            queuety.owner()::regrole)
    FROM found o
    -- We cannot keep the rights to an entry point in order unless we own it, whoever else does.
    WHERE o.owner <> (SELECT queuety.owner())
        AND (NOT pg_has_role(o.owner, queuety.owner(), 'MEMBER')
            OR (o.need IS NOT NULL AND o.kind <> 'schema'))
    GROUP BY o.owner
    UNION ALL
    SELECT 'warning',
        format('the trigger %I on %s runs a function of the role %s with the rights of %s',
            t.tgname, o.name, p.proowner::regrole, queuety.owner()::regrole),
        format('drop the trigger, or make %s the owner of %s', queuety.owner()::regrole, p.oid::regprocedure)
    FROM found o JOIN pg_trigger t ON t.tgrelid = o.id JOIN pg_proc p ON p.oid = t.tgfoid
    WHERE o.kind = 'table' AND o.is_ours AND NOT p.prosecdef
        AND NOT pg_has_role(p.proowner, queuety.owner(), 'MEMBER')
$$;
