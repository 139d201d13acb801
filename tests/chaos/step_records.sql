-- What the checks of durable steps go by, beside records.sql.

-- What people have yet to do to a job; see errands.py. One without a signal is a cancellation.
CREATE TABLE chaos.errand (job bigint, signal text, number int, due timestamptz);

-- These rows commit with what they describe. Here and below, a `result` is a digest.

-- `sending` stands for the sender's transaction, whose commit is in the journal.
CREATE TABLE chaos.signal (job bigint, name text, number int, result text, sending bigint);
-- Written in a transaction_step.
CREATE TABLE chaos.step_effect (job bigint, name text, result text, time float8);
-- A retry that may forget a step's outcome and, if `is_whole`, its children.
CREATE TABLE chaos.rewind (job bigint, name text, is_whole boolean, time float8);

-- How often a step had been forgotten by then. Within one era it has one outcome.
CREATE FUNCTION chaos.era(job bigint, name text, "time" float8) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT count(*) FROM chaos.rewind r WHERE r.job = era.job AND r.name = era.name AND r.time < era.time);

-- Each outcome that was stored. `error` is the type of its error.
CREATE TABLE chaos.step (
    job bigint, name text, kind text, signal text, deadline float8, result text, error text, time float8);

CREATE FUNCTION chaos.keep_step() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.step VALUES (NEW.job_id, NEW.name, NEW.kind, NEW.signal, chaos.epoch(NEW.deadline),
        md5(nullif(NEW.result::jsonb, 'null')::text), NEW.error ->> 'type', chaos.epoch(clock_timestamp()));
    RETURN NULL;
END $$;

CREATE TRIGGER keep_step AFTER INSERT OR UPDATE OF finished_at ON queuety.step FOR EACH ROW
WHEN (NEW.finished_at IS NOT NULL) EXECUTE FUNCTION chaos.keep_step();

-- Each dispatch of a child, and each retry of one.
CREATE TABLE chaos.child (job bigint, parent bigint, name text, position int, time float8);

CREATE FUNCTION chaos.keep_child() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos.child
    SELECT NEW.id, (place -> 0)::bigint, place ->> 1, (place -> 2)::int, chaos.epoch(clock_timestamp())
    FROM jsonb_extract_path(NEW.payload, 'place') place WHERE place IS NOT NULL;
    RETURN NULL;
END $$;

CREATE TRIGGER keep_child AFTER INSERT ON queuety.job FOR EACH ROW
WHEN (NEW.handler IN ('returns_to_its_parent', 'workflow', 'held_workflow', 'held'))
EXECUTE FUNCTION chaos.keep_child();

-- Jobs that are still suspended though their signal has come or their children have ended, and children that have
-- outlived a cancelled parent. Each should last a moment.
CREATE VIEW chaos.needless_wait AS
SELECT j.id AS job, s.name
FROM queuety.job j JOIN queuety.step s ON s.job_id = j.id AND j.options -> 'waits' ? s.name
WHERE j.claim IS NULL AND (j.waiting_for > 0 OR j.available_at > now()) AND CASE s.kind
    WHEN 'receive' THEN EXISTS (SELECT FROM queuety.signal g WHERE g.job_id = j.id AND g.name = s.signal)
    WHEN 'run' THEN NOT EXISTS (
        SELECT FROM chaos.child c JOIN queuety.job running ON running.id = c.job
        WHERE c.parent = j.id AND c.name = s.name) END
UNION
SELECT c.job, 'its cancellation' FROM queuety.job j JOIN chaos.child c ON c.job = j.id
WHERE NOT EXISTS (SELECT FROM queuety.job parent WHERE parent.id = c.parent)
    AND EXISTS (SELECT FROM chaos.ending e WHERE e.job = c.parent AND e.status = 'cancelled');

-- What each look at the queue found in that view. They are the looks of chaos.sighting.
CREATE TABLE chaos.sleeper (look int, job bigint, name text);

-- Whether a process may have gone on with a claim that was no longer good: it had lost its lease, or a failover
-- had lost commits that it knew of. What it saw then, and what it ran, is owed nothing.
CREATE FUNCTION chaos.was_stale(pid int, "time" float8) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (
        SELECT FROM chaos.departure d
        WHERE d.pid = was_stale.pid AND NOT d.had_lease AND was_stale.time BETWEEN d.time AND d.time + 15)
    OR EXISTS (SELECT FROM chaos.loss l WHERE was_stale.time BETWEEN l.since AND l.until + 5);

CREATE UNLOGGED TABLE journal.step_call (job bigint, name text, pid int, time float8);
CREATE UNLOGGED TABLE journal.wait (job bigint, name text, seconds float8, time float8);
CREATE UNLOGGED TABLE journal.outcome (job bigint, name text, pid int, result text, time float8);
CREATE UNLOGGED TABLE journal.commit (sending bigint, began float8, time float8);

CREATE INDEX ON chaos.errand (job);
CREATE INDEX ON chaos.rewind (job);
CREATE INDEX ON chaos.step (job);
CREATE INDEX ON chaos.child (job);
CREATE INDEX ON chaos.child (parent);
