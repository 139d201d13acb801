-- What is amiss in the installation, and what to do about it. `doctor` lists these findings, and
-- `migrate` warns of those that are left when it has made its repairs.
--
-- `level` is 'problem' for what is surely wrong, and 'warning' for what may be deliberate.

CREATE OR REPLACE FUNCTION queuety.installation_findings(api_schema text)
RETURNS TABLE ("check" text, level text, message text, remedy text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'encoding', * FROM queuety.encoding_findings()
    UNION ALL SELECT 'role name', * FROM queuety.role_name_findings()
    UNION ALL SELECT 'rights', * FROM queuety.granted_role_findings(api_schema)
    UNION ALL SELECT 'rights', * FROM queuety.privilege_findings(api_schema)
    UNION ALL SELECT 'rights', * FROM queuety.ownership_findings(api_schema)
$$;

CREATE OR REPLACE FUNCTION queuety.check_installation() RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT coalesce(json_agg(f), '[]')
    FROM queuety.installation i, queuety.installation_findings(i.api_schema) f
$$;

CREATE OR REPLACE FUNCTION queuety.encoding_findings()
RETURNS TABLE (level text, message text, remedy text)
LANGUAGE sql STABLE AS $$
    SELECT 'warning',
        'the database''s encoding is SQL_ASCII, so it accepts payloads that are not UTF-8, which no worker '
            'can read',
        'dump it, and restore it into a database created with ENCODING ''UTF8'''
    WHERE current_setting('server_encoding') = 'SQL_ASCII'
$$;

-- The default search_path begins with "$user", which for a role named queuety is our schema.
CREATE OR REPLACE FUNCTION queuety.role_name_findings()
RETURNS TABLE (level text, message text, remedy text)
LANGUAGE sql STABLE AS $$
    SELECT 'warning',
        'the role queuety has the name of our schema, so the tables that it creates go there by default',
        'run ALTER ROLE queuety SET search_path = public, and move any of its own tables out of the schema'
    FROM pg_roles r
    WHERE r.rolname = 'queuety' AND has_schema_privilege(r.oid, 'queuety', 'USAGE') AND coalesce((
        SELECT setting ~ '^search_path="?(\$user|queuety)"?(,|$)'
        FROM pg_db_role_setting s, unnest(s.setconfig) setting
        WHERE starts_with(setting, 'search_path=') AND s.setrole IN (0, r.oid)
            AND s.setdatabase IN (0, (SELECT d.oid FROM pg_database d WHERE d.datname = current_database()))
        ORDER BY s.setrole DESC, s.setdatabase DESC LIMIT 1), true)
$$;
