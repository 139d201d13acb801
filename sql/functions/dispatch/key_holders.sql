-- Which job holds a unique key.
--
-- A transaction may pass one key from job to job many times, as when it replaces and cancels by turns.
-- Each write to queuety.unique_job would leave a version that every later lookup has to read. So, as in
-- replacing.sql, it writes a key's row once, appends later changes to queuety.holder_change, and writes
-- the last of them as it commits. The row stays locked meanwhile, so no one else can take the key.

-- True for a row that we wrote, or that a younger transaction did, which does no harm.
CREATE OR REPLACE FUNCTION queuety.may_be_ours(row_xmin xid) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT age(row_xmin) <= 0
$$;

CREATE OR REPLACE FUNCTION queuety.last_holder_change(unique_key bytea) RETURNS queuety.holder_change
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT c FROM queuety.holder_change c WHERE (c.writer, c.key) = (pg_current_xact_id_if_assigned(), unique_key)
        ORDER BY c.number DESC LIMIT 1);
END $$;

-- The holder as this transaction sees it, given the key's row. That job may have finished.
CREATE OR REPLACE FUNCTION queuety.holder_of(key bytea, job_id bigint, row_xmin xid) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT coalesce(CASE WHEN queuety.may_be_ours(row_xmin) THEN (queuety.last_holder_change(key)).job_id END, job_id)
$$;

CREATE OR REPLACE FUNCTION queuety.write_holder(unique_key bytea, holder_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF holder_id = 0 THEN
        DELETE FROM queuety.unique_job u WHERE u.key = unique_key;
    ELSE
        UPDATE queuety.unique_job u SET job_id = holder_id WHERE u.key = unique_key;
    END IF;
END $$;

-- The caller has locked the key's row. A holder_id of 0 frees the key.
CREATE OR REPLACE FUNCTION queuety.set_holder(unique_key bytea, holder_id bigint, row_xmin xid) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    number CONSTANT int := CASE WHEN queuety.may_be_ours(row_xmin)
        THEN coalesce((queuety.last_holder_change(unique_key)).number, 0) + 1 END;
BEGIN
    -- In the role of a replica, the trigger would not fire.
    IF number IS NULL OR number = 1 AND current_setting('session_replication_role') = 'replica' THEN
        PERFORM queuety.write_holder(unique_key, holder_id);
    ELSE
        IF number = 1 THEN
            SET CONSTRAINTS queuety.set_holder_at_commit DEFERRED;
        END IF;
        INSERT INTO queuety.holder_change VALUES (pg_current_xact_id(), unique_key, number, holder_id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.set_holder_at_commit() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.write_holder(NEW.key, (queuety.last_holder_change(NEW.key)).job_id);
    DELETE FROM queuety.holder_change c WHERE (c.writer, c.key) = (NEW.writer, NEW.key);
    RETURN NULL;
END $$;

IF installed_version < 6 THEN
    CREATE CONSTRAINT TRIGGER set_holder_at_commit AFTER INSERT ON queuety.holder_change
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.number = 1)
    EXECUTE FUNCTION queuety.set_holder_at_commit();
END IF;
