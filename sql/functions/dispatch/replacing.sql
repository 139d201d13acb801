-- Giving a pending twin a new payload, due time and deadline.
--
-- Each update leaves a version of the job's row that cannot be cleared away until its transaction ends,
-- and the next update must check them all against the primary key. A trigger that replaces one job for
-- each of many rows would get slower with every row. So a transaction updates a job only once. It
-- appends later replacements to queuety.replacement, and writes the last of them as it commits.
--
-- Until then, whatever uses a pending job's payload, due time or deadline must call apply_replacement first.
-- The view queuety.jobs cannot, so it looks the last one up. It takes the transaction's id from the setting
-- queuety.replacer, because asking PostgreSQL for it would rule out parallel scans of the view.

-- A twin's options once it has been given `expiry`, which may be NULL, and a new due time. Any expires_in
-- counts from that time.
CREATE OR REPLACE FUNCTION queuety.with_renewed_deadline(options jsonb, expiry jsonb, due_at timestamptz) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF expiry IS NOT NULL THEN
        options := coalesce(options - 'expires_in', '{}') || expiry;
    END IF;
    RETURN queuety.with_deadline(options, due_at + queuety.seconds(options -> 'expires_in'));
END $$;

CREATE OR REPLACE FUNCTION queuety.write_replacement(new queuety.replacement) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    needs_arrival boolean;
    has_deadline boolean;
BEGIN
    -- The old deadline may pass at any time before we commit, and a claim then moves the lane past the job.
    UPDATE queuety.job j
    SET payload = new.payload, payload_bytes = new.payload_bytes, available_at = new.available_at,
        options = queuety.with_renewed_deadline(j.options, new.expiry, new.available_at)
    FROM queuety.job old WHERE j.id = new.job_id AND old.id = new.job_id
    RETURNING j.lane < 0 AND (j.available_at < old.available_at OR old.options ? 'expires_at'),
        j.options ? 'expires_at'
    INTO needs_arrival, has_deadline;
    IF has_deadline THEN
        PERFORM queuety.watch_deadlines(ARRAY[new.job_id]);
    END IF;
    IF needs_arrival THEN
        PERFORM queuety.note_arrivals(ARRAY[new.job_id]);
    END IF;
    PERFORM queuety.end_reservations(ARRAY[new.job_id]);
END $$;

-- The caller has locked the twin and its key.
CREATE OR REPLACE FUNCTION queuety.replace_twin(twin_id bigint, job queuety.job) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    new queuety.replacement := (
        pg_current_xact_id(), twin_id, NULL::int, job.payload_bytes, job.available_at, job.payload,
        CASE WHEN job.options ? 'expires_at' THEN jsonb_strip_nulls(jsonb_build_object(
            'expires_in', job.options -> 'expires_in', 'expires_at', job.options -> 'expires_at')) END);
BEGIN
    SELECT coalesce(last.number + 1, (SELECT 1 FROM queuety.job j WHERE j.id = twin_id AND queuety.may_be_ours(j.xmin))),
        coalesce(new.expiry, last.expiry)
    INTO new.number, new.expiry FROM (SELECT) one_row LEFT JOIN (
        SELECT r.number, r.expiry FROM queuety.replacement r WHERE (r.writer, r.job_id) = (new.writer, twin_id)
        ORDER BY r.number DESC LIMIT 1) last ON true;
    -- In the role of a replica, the trigger would not fire.
    IF new.number IS NULL OR new.number = 1 AND current_setting('session_replication_role') = 'replica' THEN
        PERFORM queuety.write_replacement(new);
    ELSE
        IF new.number = 1 THEN  -- after SET CONSTRAINTS ALL IMMEDIATE, each replacement would be an update
            SET CONSTRAINTS queuety.replace_at_commit DEFERRED;
        END IF;
        PERFORM set_config('queuety.replacer', new.writer::text, true);
        INSERT INTO queuety.replacement VALUES (new.*);
        IF queuety.is_past_deadline(new.expiry) THEN  -- the next dispatch must see that the twin has expired
            PERFORM queuety.apply_replacement(twin_id);
        END IF;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.apply_replacement(twin_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.write_replacement(last.r) FROM (
        SELECT r FROM queuety.replacement r WHERE (r.writer, r.job_id) = (pg_current_xact_id(), twin_id)
        ORDER BY r.number DESC LIMIT 1) last;
    DELETE FROM queuety.replacement r WHERE (r.writer, r.job_id) = (pg_current_xact_id(), twin_id);
END $$;

CREATE OR REPLACE FUNCTION queuety.apply_replacements() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.apply_replacement(r.job_id) FROM queuety.replacement r
    WHERE r.writer = pg_current_xact_id_if_assigned() AND r.number = 1;
END $$;

CREATE OR REPLACE FUNCTION queuety.replace_at_commit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.apply_replacement(NEW.job_id);
    RETURN NULL;
END $$;

IF installed_version < 6 THEN
    CREATE CONSTRAINT TRIGGER replace_at_commit AFTER INSERT ON queuety.replacement
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.number = 1)
    EXECUTE FUNCTION queuety.replace_at_commit();
END IF;
