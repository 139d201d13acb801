-- Sending signals. A sender only inserts rows. It locks nothing, so its transaction may stay open for long.

-- Returns false if the job has completed, was cancelled or is unknown.
CREATE OR REPLACE FUNCTION queuety.signal(id bigint, name text, value jsonb = 'null') RETURNS boolean
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    body CONSTANT jsonb := coalesce(value, 'null');
    bytes CONSTANT int := octet_length(body::text);
    is_open boolean;
    last_number bigint;
BEGIN
    PERFORM queuety.refuse(coalesce(queuety.name_problem('a signal''s name', name), CASE
        WHEN bytes > queuety.most_value_bytes() THEN format(
            'a signal''s value must be at most 1 MiB, got %s bytes; store the data and pass its id', bytes)
        WHEN queuety.is_too_deep(body) THEN 'a signal''s value is nested deeper than 100 levels; flatten it'
        WHEN queuety.stores_any_bytes() AND NOT queuety.is_utf8(body::text) THEN 'a signal''s value must be UTF-8' END));
    -- One statement has one snapshot, so a job that is moving between tables is found in one of them.
    SELECT coalesce(
        (SELECT j.verdict IS DISTINCT FROM 'cancelled' FROM queuety.job j WHERE j.id = id),
        (SELECT h.status = 'buried' FROM queuety.history h WHERE h.id = id), false),
        coalesce((
            SELECT s.number FROM queuety.signal s WHERE s.job_id = id AND s.number > 0 ORDER BY s.number DESC LIMIT 1), 0)
    INTO is_open, last_number;
    IF NOT is_open THEN
        RETURN false;
    END IF;
    -- The numbers are compared first, which nearly always spares the count.
    IF last_number >= queuety.most_signals() THEN
        PERFORM queuety.refuse(format('job %s has %s signals that it has not received, and can hold no more',
            id, queuety.most_signals()))
        WHERE CASE WHEN last_number + 1 - queuety.most_signals() >= (
            SELECT s.number FROM queuety.signal s WHERE s.job_id = id AND s.number > 0 ORDER BY s.number LIMIT 1
        ) THEN (SELECT count(*) FROM queuety.signal s WHERE s.job_id = id) >= queuety.most_signals() END;
    END IF;

    INSERT INTO queuety.signal (job_id, sent_at, number, name, value)
    VALUES (id, clock_timestamp(), last_number + 1, name, body);
    PERFORM queuety.request_wake_checks(ARRAY[id]);
    RETURN true;
END $$;

-- A signal's turn, and whether it has met a deadline, depend on when it was committed and not on when it was written.
CREATE OR REPLACE FUNCTION queuety.date_signal_at_commit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.signal s SET sent_at = clock_timestamp() WHERE s.ctid = NEW.ctid;
    RETURN NULL;
END $$;

IF installed_version < 9 THEN
    CREATE CONSTRAINT TRIGGER date_signal_at_commit AFTER INSERT ON queuety.signal
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION queuety.date_signal_at_commit();
END IF;

-- For signals that were committed only after their job had been deleted. Returns whether there may be more.
CREATE OR REPLACE FUNCTION queuety.delete_stray_signals(job_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queuety.signal s WHERE s.ctid = ANY (ARRAY(
        SELECT stray.ctid FROM queuety.signal stray WHERE stray.job_id = delete_stray_signals.job_id
        LIMIT 20 FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$;
