-- Installs queuety-pg and publishes an app, in a transaction that the caller begins and ends.
--
-- That transaction cannot be rolled back and begun again when a lock is not free. So each try is a
-- subtransaction, whose rollback lets the calls that queued up behind it get through.
--
-- Each library has its own way with notices, and most hide them. So the warnings are also collected in a
-- setting, as a JSON array, for the client to fetch. A try that is rolled back takes its warnings along.
DECLARE
    give_up_at timestamptz := pg_catalog.clock_timestamp() OPERATOR(pg_catalog.+) interval '{seconds} s';
    outer_lock_timeout text := pg_catalog.current_setting('lock_timeout');
BEGIN
    SET LOCAL queuety.warnings = '[]';
    LOOP
        BEGIN
{installation};

            -- These functions put the app's values in force themselves. apply_declarations would keep
            -- its lock until the caller commits, and no worker could start in that time.
            SET LOCAL lock_timeout = '500ms';
{publication}
            PERFORM pg_catalog.set_config('lock_timeout', outer_lock_timeout, true);
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF pg_catalog.clock_timestamp() OPERATOR(pg_catalog.>) give_up_at THEN
                RAISE EXCEPTION USING ERRCODE = 'lock_not_available', MESSAGE = {refusal};
            END IF;
        END;
        PERFORM pg_catalog.pg_sleep({pause});
    END LOOP;
    -- In autocommit, the client's next statement is another transaction.
    PERFORM pg_catalog.set_config('queuety.install_warnings', pg_catalog.current_setting('queuety.warnings'), false);
    SET LOCAL queuety.warnings = '';
END
