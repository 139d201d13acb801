-- What every migrate does about rights, even when it has nothing to install.

CREATE OR REPLACE FUNCTION queuety.warn(message text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    RAISE WARNING '%', message USING ERRCODE = 'QP005';
    -- install_for_caller.sql collects them.
    PERFORM set_config('queuety.warnings', (nullif(so_far, '')::jsonb || to_jsonb(message))::text, true)
    FROM current_setting('queuety.warnings', true) so_far WHERE so_far <> '';
END $$;

-- Gives granted roles what they lack, keeps PUBLIC from the functions, and warns of each repair. Any
-- other grant may be deliberate, so it stays. If nothing is amiss, this writes nothing.
CREATE OR REPLACE FUNCTION queuety.restore_rights(api_schema text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    granted record;
    deprived text;
    open_functions text[];
BEGIN
    -- Two transactions cannot change the privileges of one object, so we take an installer's turn.
    PERFORM pg_advisory_xact_lock(1903519097, 1);

    FOR granted IN SELECT * FROM queuety.granted_roles() r ORDER BY r.name LOOP
        IF granted.standing = 'lost' THEN
            PERFORM queuety.admit_role(api_schema, granted.name);
        ELSIF granted.standing = 'shut out' AND NOT granted.is_marked THEN
            INSERT INTO queuety.grantee VALUES (granted.name, 'shut out');
        ELSIF granted.standing = 'admitted' AND granted.is_marked THEN
            DELETE FROM queuety.grantee g WHERE (g.role_name, g.kind) = (granted.name, 'shut out');
        END IF;
    END LOOP;

    SELECT string_agg(DISTINCT m.grantee::regrole::text, ', ') INTO deprived
    FROM queuety.missing_privileges(api_schema) m;
    IF deprived IS NOT NULL THEN
        PERFORM queuety.apply_grants(api_schema);
        PERFORM queuety.warn(format('restored the missing rights of %s', deprived));
    END IF;

    SELECT array_agg(DISTINCT h.object) INTO open_functions
    FROM queuety.held_privileges(api_schema) h WHERE h.grantee = 0 AND h.kind = 'function';
    IF open_functions IS NOT NULL THEN
        PERFORM queuety.withdraw(api_schema, 0, open_functions);
        PERFORM queuety.warn(
            format('revoked the right of PUBLIC to call %s', queuety.sample(open_functions)));
    END IF;

    PERFORM queuety.secure(f),
        queuety.warn(format('made %s run as the owner with a fixed search_path again', f))
    FROM queuety.unsecured_entry_points(api_schema) f;
END $$;
