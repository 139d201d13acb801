-- What the checks go by. Times are seconds since the epoch.
CREATE SCHEMA chaos;

CREATE FUNCTION chaos.epoch(moment timestamptz) RETURNS float8
LANGUAGE sql IMMUTABLE RETURN date_part('epoch', moment);

-- What should happen. These rows commit with the jobs that they describe.

CREATE TABLE chaos.expected (job bigint PRIMARY KEY, status text, payload jsonb);
CREATE TABLE chaos.edge (parent bigint, child bigint);
CREATE TABLE chaos.follow_up (handler text, subject bigint, times int);
-- A limit allows `most` units at once or, if it has `seconds`, claims of `most` units in that time.
CREATE TABLE chaos.cap (name text PRIMARY KEY, most int, seconds float8);
-- A job with an order key. `seen` is a snapshot from just before its dispatch, which tells what had been
-- committed by then. `number` orders the jobs of one transaction. `holds` is whether a burial keeps the key.
CREATE TABLE chaos.place (
    job bigint PRIMARY KEY, key text, holds boolean, number bigserial, transaction xid8, seen pg_snapshot);

-- What the database saw. A failover loses these rows together with the changes that they record.

CREATE TABLE chaos.effect (job bigint);  -- written in a handler's transaction()

-- Retention soon deletes a finished job, so a trigger keeps its last state.
CREATE VIEW chaos.remembered AS
SELECT h.id AS job, h.handler, h.status, h.attempts, h.batch_id AS batch,
    chaos.epoch(h.created_at) AS created, chaos.epoch(h.finished_at) AS finished,
    CASE WHEN pg_column_size(h.payload) < 500 THEN h.payload END AS payload,
    md5(h.result::text) AS result, chaos.epoch(clock_timestamp()) AS kept_until
FROM queuety.history h;

CREATE TABLE chaos.forgotten (LIKE chaos.remembered);
CREATE VIEW chaos.ending AS TABLE chaos.forgotten UNION ALL TABLE chaos.remembered;

CREATE FUNCTION chaos.keep_endings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.forgotten
    SELECT h.id, h.handler, h.status, h.attempts, h.batch_id,
        chaos.epoch(h.created_at), chaos.epoch(h.finished_at),
        CASE WHEN pg_column_size(h.payload) < 500 THEN h.payload END,
        md5(h.result::text), chaos.epoch(clock_timestamp())
    FROM deleted h;
    RETURN NULL;
END $$;

CREATE TRIGGER keep_endings AFTER DELETE ON queuety.history
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION chaos.keep_endings();

-- Units that a claim took from a limit, or gave back if they are negative. A claim is recorded after
-- it was decided on, and its end before that commits. So claims that overlap here really did.
-- For a rate, the claim counts at some moment from `earliest` to `time`.
CREATE TABLE chaos.use (cap text, job bigint, units int, earliest float8, time float8);

CREATE FUNCTION chaos.keep_use() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.use
    SELECT used.key, OLD.id, used.value::int * change.sign, chaos.epoch(NEW.started_at),
        chaos.epoch(clock_timestamp())
    FROM (VALUES (-1, OLD.claim), (1, NEW.claim)) change (sign, claim),
        jsonb_each(OLD.payload -> 'uses') used
    WHERE change.claim IS NOT NULL;
    RETURN NULL;
END $$;

CREATE TRIGGER keep_use AFTER UPDATE ON queuety.job FOR EACH ROW
WHEN (OLD.handler LIKE '%limited%' AND OLD.claim IS DISTINCT FROM NEW.claim)
EXECUTE FUNCTION chaos.keep_use();

CREATE TRIGGER keep_last_use AFTER DELETE ON queuety.job FOR EACH ROW
WHEN (OLD.handler LIKE '%limited%') EXECUTE FUNCTION chaos.keep_use();

-- Each claim of a job that has a deadline. `time` is when the claim began.
CREATE TABLE chaos.timed_claim (job bigint, time float8, deadline float8);

CREATE FUNCTION chaos.keep_timed_claim() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.timed_claim
    VALUES (NEW.id, chaos.epoch(NEW.started_at), chaos.epoch(NEW.created_at) + (NEW.payload -> 'lifetime')::float8);
    RETURN NULL;
END $$;

CREATE TRIGGER keep_timed_claim AFTER UPDATE ON queuety.job FOR EACH ROW
WHEN (NEW.handler LIKE 'perishable%' AND NEW.claim IS DISTINCT FROM OLD.claim AND NEW.claim IS NOT NULL)
EXECUTE FUNCTION chaos.keep_timed_claim();

-- Worker processes whose jobs were taken back. If its lease had run out, one may still be running.
CREATE TABLE chaos.departure (pid int, time float8, had_lease boolean);

CREATE FUNCTION chaos.pid_of(worker_name text) RETURNS int
LANGUAGE sql IMMUTABLE RETURN split_part(worker_name, ':', -1)::int;

CREATE FUNCTION chaos.keep_departure() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.departure VALUES (chaos.pid_of(OLD.name), chaos.epoch(clock_timestamp()),
        OLD.seen_at + OLD.stale_timeout > clock_timestamp());
    RETURN NULL;
END $$;

CREATE TRIGGER keep_departure AFTER DELETE OR UPDATE OF is_lost ON queuety.worker FOR EACH ROW
WHEN (NOT OLD.is_lost) EXECUTE FUNCTION chaos.keep_departure();

-- A look at the queue found a job that was due, and a live worker. Looks are numbered, and there is a
-- gap wherever a fault gave the workers a reason to stand still. `caps` are the job's limits.
CREATE TABLE chaos.sighting (look int, time float8, job bigint, caps text[], pid int, slots int);

-- Failovers that lost the commits from `since` on. Workers reached the new primary after `until`.
CREATE TABLE chaos.loss (since float8, until float8);

-- What the journal says, loaded at the end. There is a table for each kind of event.

CREATE SCHEMA journal;
CREATE UNLOGGED TABLE journal.sign_of_life (
    job bigint, number int, pid int, started float8, time float8, is_done boolean, result text);
CREATE UNLOGGED TABLE journal.reading (job bigint, reader text, time float8, result text);
CREATE UNLOGGED TABLE journal.error (source text, message text);

CREATE MATERIALIZED VIEW chaos.attempt AS
SELECT s.job, s.pid, s.started, min(s.number) AS number, max(s.time) AS last_seen,
    min(s.time) FILTER (WHERE s.is_done) AS done, max(s.result) AS result
FROM journal.sign_of_life s GROUP BY s.job, s.pid, s.started;

CREATE INDEX ON chaos.attempt (job);
CREATE INDEX ON chaos.attempt (pid, last_seen);
CREATE INDEX ON chaos.use (cap, time);
CREATE INDEX ON chaos.use (job);
CREATE INDEX ON chaos.forgotten (job);
