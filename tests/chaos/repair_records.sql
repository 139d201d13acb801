-- What the checks of an operator's actions go by, beside records.sql.

-- Each action that changed a job. It commits with that change. `version` is that of a new payload.
CREATE TABLE chaos.repair (job bigint, action text, version float8, time float8);

-- Retention soon deletes a finished batch, so a trigger keeps its counts.
CREATE TABLE chaos.forgotten_batch (batch bigint, total int, completed int, buried int, cancelled int);
CREATE VIEW chaos.batch AS
TABLE chaos.forgotten_batch UNION ALL SELECT id, total, completed, buried, cancelled FROM queuety.batch;

CREATE FUNCTION chaos.keep_batch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.forgotten_batch VALUES (OLD.id, OLD.total, OLD.completed, OLD.buried, OLD.cancelled);
    RETURN NULL;
END $$;

CREATE TRIGGER keep_batch AFTER DELETE ON queuety.batch FOR EACH ROW EXECUTE FUNCTION chaos.keep_batch();

-- The version of the payload that an attempt was given.
CREATE UNLOGGED TABLE journal.payload (job bigint, pid int, started float8, version float8);

CREATE INDEX ON chaos.repair (job);
CREATE INDEX ON chaos.edge (parent);
