-- Letting the first job of a line start, and waking the workers that have to act on a line.

-- Takes the line off these jobs' waiting_for. Returns those that are ready now, and when to try again
-- for those that another transaction has locked.
CREATE OR REPLACE FUNCTION queuety.release_firsts(
    job_ids bigint[], tries int, cursor jsonb, OUT ready_ids bigint[], OUT due_at timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    marks CONSTANT jsonb := (
        SELECT jsonb_object_agg(key, queuety.valid_bookmark(cursor, key, at))
        FROM jsonb_object_keys(cursor -> 'bookmarks') key);
    caught_up_at CONSTANT timestamptz := cursor -> 'lines' ->> 'caught_up_at';
    released_ids bigint[];
    limited_ids bigint[];
    locked_ids bigint[];
BEGIN
    WITH released AS (
        UPDATE queuety.job j SET waiting_for = j.waiting_for - 1,
            available_at = CASE WHEN marks IS NULL OR j.lane < 0 THEN j.available_at
                ELSE queuety.due_after_bookmark(
                    marks -> (j.priority || ' ' || j.queue), caught_up_at, j.available_at, j.id) END
        WHERE j.ctid = ANY (ARRAY(
            SELECT free.ctid FROM queuety.job free WHERE free.id = ANY (job_ids) FOR NO KEY UPDATE SKIP LOCKED))
        RETURNING j.id, j.lane, j.waiting_for
    )
    SELECT coalesce(array_agg(r.id), '{}'), array_agg(r.id) FILTER (WHERE r.waiting_for = 0),
        array_agg(r.id) FILTER (WHERE r.waiting_for = 0 AND r.lane < 0)
    INTO released_ids, ready_ids, limited_ids FROM released r;
    IF limited_ids IS NOT NULL THEN
        PERFORM queuety.note_arrivals(limited_ids);
    END IF;
    IF cardinality(released_ids) = cardinality(job_ids) THEN
        RETURN;
    END IF;

    -- A job that has gone needs no second try, since its 'leave' moves the line on.
    locked_ids := ARRAY(
        SELECT j.id FROM queuety.job j
        WHERE j.id = ANY (ARRAY(SELECT unnest(job_ids) EXCEPT SELECT unnest(released_ids))));
    IF locked_ids <> '{}' THEN
        UPDATE queuety.line_entry e SET is_released = false WHERE e.job_id = ANY (locked_ids);
        due_at := queuety.next_try_at(tries, cardinality(locked_ids));
        INSERT INTO queuety.line_change (kind, number, tries, job_ids)
        VALUES ('release', queuety.epoch_microseconds(due_at), tries + 1, locked_ids);
    END IF;
END $$;

-- Of jobs that were found locked, those that are still to be released. They are marked as if they were.
CREATE OR REPLACE FUNCTION queuety.take_unreleased(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    first_ids bigint[];
BEGIN
    WITH taken AS (
        UPDATE queuety.line_entry e SET is_released = true
        WHERE e.job_id = ANY (job_ids) AND e.is_first AND NOT e.is_released RETURNING e.job_id
    )
    SELECT array_agg(t.job_id) INTO first_ids FROM taken t;
    RETURN first_ids;
END $$;

-- An exchange applies the changes that its own reports have made, and so wakes nobody for them. Any
-- other change is still there at commit. A join needs no trigger, since its job is announced.
CREATE OR REPLACE FUNCTION queuety.announce_line_change() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.wake_sleepers(NULL) FROM queuety.line_change c WHERE c.ctid = NEW.ctid;
    RETURN NULL;
END $$;

IF installed_version < 4 THEN
    CREATE CONSTRAINT TRIGGER announce_line_change AFTER INSERT ON queuety.line_change
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.keys IS NULL AND NEW.tries <= 1)
    EXECUTE FUNCTION queuety.announce_line_change();
END IF;
