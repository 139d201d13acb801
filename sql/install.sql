-- Installs or upgrades queuety-pg. It is one statement, so it applies whole or not at all, inside
-- a migration tool's transaction or outside one, and running it again changes nothing.
DO $install$
DECLARE
    installed_version int := 0;
    installed record;
    api_schema text := {api_schema};
    callers_role text := pg_catalog.current_setting('role');
    callers_path text := pg_catalog.current_setting('search_path');
    callers_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    callers_body_check text := pg_catalog.current_setting('check_function_bodies');
    callers_messages text := pg_catalog.current_setting('client_min_messages');
BEGIN
    IF pg_catalog.current_setting('server_version_num')::int < 150000
        OR pg_catalog.current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')
    THEN
        RAISE EXCEPTION 'queuety-pg needs PostgreSQL 15 or later and a UTF8 database'
            USING ERRCODE = 'QP001';
    END IF;

    -- Installers take turns. functions/base/advisory_locks.sql lists the keys.
    PERFORM pg_catalog.pg_advisory_xact_lock(1903519097, 1);

    -- This is a query, not to_regclass, because our catalog caches may not know yet of what the
    -- installer before us has made.
    IF EXISTS (SELECT FROM pg_catalog.pg_tables t
               WHERE t.schemaname = 'queuety' AND t.tablename = 'installation')
    THEN
        SELECT * INTO installed FROM queuety.installation;
        IF api_schema <> installed.api_schema THEN
            RAISE EXCEPTION 'the SQL functions are installed in schema %, and cannot move to %',
                installed.api_schema, api_schema USING ERRCODE = 'QP001';
        END IF;
        IF installed.version > {version} OR installed.checksum = {checksum} THEN
            RETURN;
        END IF;
        installed_version := installed.version;
        api_schema := installed.api_schema;
        -- The entry points run as the owner, so what we add must be the owner's too, even when a
        -- superuser or another member of that role runs the upgrade.
        PERFORM pg_catalog.set_config('role', t.tableowner, true) FROM pg_catalog.pg_tables t
        WHERE t.schemaname = 'queuety' AND t.tablename = 'job' AND t.tableowner <> current_user;
    END IF;

    api_schema := coalesce(api_schema, pg_catalog.current_schema());
    IF api_schema IS NULL THEN
        RAISE EXCEPTION 'search_path names no schema for the SQL functions; pass --api-schema'
            USING ERRCODE = 'QP001';
    END IF;
    IF pg_catalog.to_regnamespace(pg_catalog.quote_ident(api_schema)) IS NULL THEN
        EXECUTE pg_catalog.format('CREATE SCHEMA %I', api_schema);
    END IF;

    -- While we wait for a lock, other calls queue up behind us. So we give up soon.
    SET LOCAL lock_timeout = '500ms';
    SET LOCAL check_function_bodies = off;
    SET LOCAL client_min_messages = warning;  -- not a notice for each DROP ... IF EXISTS
    PERFORM pg_catalog.set_config('search_path', pg_catalog.quote_ident(api_schema), true);

    IF installed_version > 0 THEN
{upgrade_locks}
    END IF;

{migrations}

{definitions}

    INSERT INTO queuety.installation (version, oldest_client, checksum, api_schema)
    VALUES ({version}, {oldest_client}, {checksum}, api_schema)
    ON CONFLICT (is_only_row) DO UPDATE
    SET version = excluded.version, oldest_client = excluded.oldest_client,
        checksum = excluded.checksum;

    PERFORM pg_catalog.set_config('role', callers_role, true),
        pg_catalog.set_config('search_path', callers_path, true),
        pg_catalog.set_config('lock_timeout', callers_lock_timeout, true),
        pg_catalog.set_config('check_function_bodies', callers_body_check, true),
        pg_catalog.set_config('client_min_messages', callers_messages, true);
END
$install$;
