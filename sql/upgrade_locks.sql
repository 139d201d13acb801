-- The locks that an upgrade takes before it changes anything, while workers and users keep running.
DECLARE
    -- The tables that each migration alters or needs to itself, in the order that workers use them.
    tables CONSTANT regclass[] := ARRAY(
        SELECT to_regclass('queuety.' || name)
        FROM (VALUES (12, 'schedule'), (2, 'failure'), (2, 'budget'), (3, 'rate_window'),
            (3, 'rate_entry'), (7, 'replacement')) AS needed (version, name)
        WHERE version > installed_version AND to_regclass('queuety.' || name) IS NOT NULL);
    deadlock_check CONSTANT interval := current_setting('deadlock_timeout');
    locked regclass;
    view text;
    deadline timestamptz;
BEGIN
    -- Nobody queues behind these first locks, so we can wait long for them. PostgreSQL cancels an
    -- autovacuum only for someone who has waited for deadlock_timeout.
    PERFORM set_config('lock_timeout', (extract(epoch FROM deadlock_check) + 10)::text || 's', true);
    PERFORM pg_advisory_xact_lock(1903519097, 4);  -- maintain() only tries it, and skips its turn
    FOREACH locked IN ARRAY tables LOOP
        EXECUTE format('LOCK %s IN SHARE UPDATE EXCLUSIVE MODE', locked);
    END LOOP;

    -- Claims wait at their worker's lock, before they touch a table or call an inner function. No
    -- worker can register while the sequence is locked, so our list of workers is complete.
    SET LOCAL lock_timeout = '500ms';
    ALTER SEQUENCE queuety.worker_id_seq INCREMENT 1;  -- changes nothing; LOCK takes no sequence
    PERFORM pg_advisory_xact_lock(queuety.limit_lock_key('worker', w.id::text)) FROM queuety.worker w;

    -- A user's transaction may hold one of these tables while it waits for another that we hold.
    -- PostgreSQL would abort it as a deadlock once it had waited for deadlock_timeout. One deadline
    -- for all the tables makes sure that we give up first.
    deadline := clock_timestamp() + least(deadlock_check / 2, '500 ms');
    IF installed_version < 8 THEN
        -- The views go in the order that a reader takes them.
        FOREACH view IN ARRAY ARRAY[format('%I.queuety_jobs', api_schema), 'queuety.jobs'] LOOP
            PERFORM set_config('lock_timeout',
                greatest(extract(epoch FROM deadline - clock_timestamp()), 0.001)::text || 's', true);
            -- This changes nothing. LOCK would take the tables behind the view too, and stop dispatches.
            EXECUTE format('ALTER VIEW IF EXISTS %s RESET (security_barrier)', view);
        END LOOP;
    END IF;
    FOREACH locked IN ARRAY tables LOOP
        PERFORM set_config('lock_timeout',
            greatest(extract(epoch FROM deadline - clock_timestamp()), 0.001)::text || 's', true);
        EXECUTE format('LOCK %s IN ACCESS EXCLUSIVE MODE', locked);
    END LOOP;
    SET LOCAL lock_timeout = '500ms';
END;
