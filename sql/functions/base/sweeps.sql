-- A sweep goes over a table a bounded step at a time, and remembers the key that it has reached.
-- Only one transaction at a time may move sweeps on, so each first takes the same advisory lock.

CREATE OR REPLACE FUNCTION queuety.try_lock_sweeps() RETURNS boolean
LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock(1903519097, 4)
$$;

-- The last key that the sweep has visited, or NULL if it starts from the beginning.
CREATE OR REPLACE FUNCTION queuety.swept_to(sweep_name text) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT s.last_key FROM queuety.sweep s WHERE s.name = sweep_name);
END $$;

-- A NULL key ends the sweep.
CREATE OR REPLACE FUNCTION queuety.move_sweep(sweep_name text, key text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF key IS NULL THEN
        DELETE FROM queuety.sweep s WHERE s.name = sweep_name;
    ELSE
        INSERT INTO queuety.sweep VALUES (sweep_name, key)
        ON CONFLICT (name) DO UPDATE SET last_key = excluded.last_key;
    END IF;
END $$;
