-- Installs, upgrades or repairs queuety-pg. It runs as one DO statement, so it applies whole or not at
-- all, inside a migration tool's transaction or outside one, and running it again changes nothing.
DECLARE
    installed_version int := 0;
    installed record;
    is_up_to_date boolean := false;
    api_schema text := {api_schema};
    earlier_rows jsonb;
    intruder record;
    own_warning text;  -- from where queuety.warn does not exist yet, or may not be called
    callers_schema text := pg_catalog.current_schema();
    callers_role text := pg_catalog.current_setting('role');
    callers_path text := pg_catalog.current_setting('search_path');
    callers_lock_timeout text := pg_catalog.current_setting('lock_timeout');
    callers_body_check text := pg_catalog.current_setting('check_function_bodies');
    callers_messages text := pg_catalog.current_setting('client_min_messages');
BEGIN
    -- Any schema in the path might hold another role's overload of a built-in function or operator,
    -- which would run with our rights.
    SET LOCAL search_path = '';
    SET LOCAL client_min_messages = warning;  -- not a notice for each DROP ... IF EXISTS

    IF current_setting('server_version_num')::int < 150000
        OR current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII')
    THEN
        RAISE EXCEPTION 'queuety-pg needs PostgreSQL 15 or later and a UTF8 database'
            USING ERRCODE = 'QP001';
    END IF;

    -- Installers take turns. functions/base/advisory_locks.sql lists the keys.
    PERFORM pg_advisory_xact_lock(1903519097, 1);

    <<work>>
    BEGIN
        -- This is a query, not to_regclass, because our catalog caches may not know yet of what the
        -- installer before us has made.
        IF EXISTS (SELECT FROM pg_tables t WHERE t.schemaname = 'queuety' AND t.tablename = 'installation')
        THEN
            SELECT i.*, t.tableowner AS owner INTO installed FROM queuety.installation i
            LEFT JOIN pg_tables t ON t.schemaname = 'queuety' AND t.tablename = 'job';
            IF api_schema <> installed.api_schema THEN
                RAISE EXCEPTION 'the SQL functions are installed in schema %, and cannot move to %',
                    installed.api_schema, api_schema USING ERRCODE = 'QP001';
            END IF;
            EXIT work WHEN installed.version > {version};
            installed_version := installed.version;
            is_up_to_date := installed.checksum = {checksum};
            api_schema := installed.api_schema;

            IF is_up_to_date AND NOT pg_has_role(session_user, installed.owner, 'MEMBER') THEN
                own_warning := format(
                    'the schema is up to date, but only %s can check and repair it', installed.owner);
                EXIT work;
            END IF;
            -- An older snapshot would hide workers that have to be held back, and rows that have to be converted.
            IF NOT is_up_to_date AND current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
            THEN
                RAISE EXCEPTION 'an upgrade of queuety-pg needs READ COMMITTED, and this transaction is %; '
                    'set the connection''s isolation level, or run `queuety-pg migrate`',
                    upper(current_setting('transaction_isolation')) USING ERRCODE = 'QP001';
            END IF;
            -- The entry points run as the owner, so what we add must be the owner's too, even when a
            -- superuser or another member of that role runs the upgrade.
            PERFORM set_config('role', installed.owner, true) WHERE installed.owner <> current_user;
        ELSIF current_setting('transaction_isolation') IN ('repeatable read', 'serializable')
            AND to_regclass('queuety.installation') IS NOT NULL  -- which does not go by our snapshot
        THEN
            RAISE EXCEPTION 'queuety-pg was installed after this % transaction began, which cannot see '
                'that; roll back, and run it again',
                upper(current_setting('transaction_isolation')) USING ERRCODE = 'QP001';
        END IF;

        -- Our functions call each other by name, so one that another role put among them could be
        -- called in their place, by this script too. So could a type, since a cast looks like a call.
        SELECT o.name, o.owner::regrole AS owner INTO intruder
        FROM (
            SELECT concat('function ', oid::regprocedure), proowner, pronamespace FROM pg_proc
            UNION ALL
            SELECT concat('type ', oid::regtype), typowner, typnamespace FROM pg_type
            WHERE typtype NOT IN ('b', 'c')  -- which are the types that come with a table
        ) o (name, owner, schema_id)
        WHERE o.schema_id = to_regnamespace('queuety') AND NOT pg_has_role(o.owner, current_user, 'MEMBER');
        IF FOUND THEN
            RAISE EXCEPTION 'the % belongs to %, and could run with the rights of %; drop it, '
                'or move it out of the schema', intruder.name, intruder.owner, quote_ident(current_user)
                USING ERRCODE = 'QP001';
        END IF;

        IF api_schema IS NULL THEN
            api_schema := callers_schema;
            -- A role that was given the schema queuety often has nowhere else to create things.
            IF NOT coalesce(has_schema_privilege(api_schema, 'CREATE'), false) AND EXISTS (
                SELECT FROM pg_namespace n
                WHERE n.nspname = 'queuety' AND has_schema_privilege(n.oid, 'CREATE'))
            THEN
                api_schema := 'queuety';
                own_warning := format('the role %I may not create functions in its current schema, so the public '
                    'ones are in the schema queuety; call them as queuety.queuety_dispatch(...)', current_user);
            ELSIF api_schema IS NULL THEN
                RAISE EXCEPTION 'search_path names no schema for the SQL functions; pass --api-schema'
                    USING ERRCODE = 'QP001';
            END IF;
        END IF;

        -- While we wait for a lock, other calls queue up behind us. So we give up soon.
        SET LOCAL lock_timeout = '500ms';

        IF NOT is_up_to_date THEN
            -- What is there already, so that functions/api/seal.sql can tell what we create or replace.
            SELECT coalesce(jsonb_object_agg(concat(o.tableoid, '/', o.oid), o.ctid), '{{}}')
            INTO earlier_rows
            FROM (
                SELECT tableoid, oid, ctid, oid AS schema_id FROM pg_namespace
                UNION ALL SELECT tableoid, oid, ctid, pronamespace FROM pg_proc
                UNION ALL SELECT tableoid, oid, ctid, relnamespace FROM pg_class
            ) o JOIN pg_namespace n ON n.oid = o.schema_id WHERE n.nspname IN ('queuety', api_schema);

            -- IF NOT EXISTS would need the right to create a schema even where there is none to create.
            IF to_regnamespace('queuety') IS NULL THEN
                CREATE SCHEMA queuety;
            END IF;
            IF to_regnamespace(quote_ident(api_schema)) IS NULL THEN
                EXECUTE format('CREATE SCHEMA %I', api_schema);
            END IF;

            SET LOCAL check_function_bodies = off;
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
        END IF;

        -- Every run makes these repairs. Where nothing is amiss they must write nothing, and take no
        -- lock that a worker would wait for.
        PERFORM queuety.restore_rights(api_schema);
        PERFORM queuety.repair_sequences();

        PERFORM queuety.warn(f.message || '; ' || f.remedy) FROM queuety.installation_findings(api_schema) f;

        -- Where the statement is its own transaction, the two times are the same.
        IF installed_version > 0 AND NOT is_up_to_date AND statement_timestamp() <> transaction_timestamp()
            AND current_setting('queuety.warnings', true) <> ''  -- only install_for_caller.sql sets it
        THEN
            PERFORM queuety.warn(format('%s live worker process(es) can claim nothing until this transaction '
                'ends, and workers of version 0.1 leave a blocked connection behind every few seconds, which can '
                'use up max_connections; commit at once, or stop the workers before the upgrade', count(*)))
            FROM queuety.worker w WHERE NOT w.is_lost AND w.seen_at + w.stale_timeout > statement_timestamp()
            HAVING count(*) > 0;
        END IF;
    END;

    IF own_warning IS NOT NULL THEN  -- as queuety.warn does
        RAISE WARNING '%', own_warning USING ERRCODE = 'QP005';
        PERFORM set_config('queuety.warnings', (nullif(so_far, '')::jsonb || to_jsonb(own_warning))::text, true)
        FROM current_setting('queuety.warnings', true) so_far WHERE so_far <> '';
    END IF;

    PERFORM set_config('role', callers_role, true),
        set_config('search_path', callers_path, true),
        set_config('lock_timeout', callers_lock_timeout, true),
        set_config('check_function_bodies', callers_body_check, true),
        set_config('client_min_messages', callers_messages, true);
END
