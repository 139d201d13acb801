-- Installs or upgrades queuety-pg. It is one statement, so it applies whole or not at all, inside
-- a migration tool's transaction or outside one, and running it again changes nothing.
DO $install$
DECLARE
    installed_version int := 0;
    installed record;
    api_schema text := {api_schema};
    callers_path text := pg_catalog.current_setting('search_path');
    callers_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    callers_body_check text := pg_catalog.current_setting('check_function_bodies');
BEGIN
    IF pg_catalog.current_setting('server_version_num')::int < 150000
        OR pg_catalog.current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')
    THEN
        RAISE EXCEPTION 'queuety-pg needs PostgreSQL 15 or later and a UTF8 database'
            USING ERRCODE = 'QP001';
    END IF;

    -- Installers queue here. The two-part key keeps clear of applications' own advisory locks.
    PERFORM pg_catalog.pg_advisory_xact_lock(1903519097, 1);

    -- A plain query, since catalog caches may not know yet of what the last installer made.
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
    END IF;

    api_schema := coalesce(api_schema, pg_catalog.current_schema());
    IF api_schema IS NULL THEN
        RAISE EXCEPTION 'search_path names no schema for the SQL functions; pass --api-schema'
            USING ERRCODE = 'QP001';
    END IF;
    IF pg_catalog.to_regnamespace(pg_catalog.quote_ident(api_schema)) IS NULL THEN
        EXECUTE pg_catalog.format('CREATE SCHEMA %I', api_schema);
    END IF;

    -- Give up soon rather than make workers and dispatchers queue behind a lock that we wait for.
    SET LOCAL lock_timeout = '500ms';
    SET LOCAL check_function_bodies = off;
    PERFORM pg_catalog.set_config('search_path', pg_catalog.quote_ident(api_schema), true);

{migrations}

{functions}

    INSERT INTO queuety.installation (version, oldest_client, checksum, api_schema)
    VALUES ({version}, {oldest_client}, {checksum}, api_schema)
    ON CONFLICT (is_only_row) DO UPDATE
    SET version = excluded.version, oldest_client = excluded.oldest_client,
        checksum = excluded.checksum;

    PERFORM pg_catalog.set_config('search_path', callers_path, true),
        pg_catalog.set_config('lock_timeout', callers_lock_timeout, true),
        pg_catalog.set_config('check_function_bodies', callers_body_check, true);
END
$install$;
