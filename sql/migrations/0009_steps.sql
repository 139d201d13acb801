-- A job's stored steps, and the waits that it has begun; see steps/storing.sql.
CREATE TABLE queuety.step (
    job_id bigint,
    started_at timestamptz NOT NULL,
    finished_at timestamptz,         -- NULL while it is a wait without an outcome
    deadline timestamptz,            -- of a sleep, or of a receive that has a timeout
    number int NOT NULL,             -- counts a job's steps from 1
    result_bytes int NOT NULL,
    name text,
    kind text NOT NULL,              -- 'step', 'transaction', 'sleep', 'receive' or 'run'
    signal text,                     -- the name of the signal that a receive takes
    error jsonb,                     -- the outcome of a wait that has failed: {"type", ...}
    result json,                     -- not jsonb, which would give a replay its keys in another order
    PRIMARY KEY (job_id, name)
);

-- Every row meets this condition. Only a query that repeats it can use the index, so the planner cannot choose
-- it for a lookup by name, which would then read all of a job's steps. The same goes for signal_by_job.
CREATE INDEX step_in_order ON queuety.step (job_id, number) WHERE number > 0;

-- Signals that no receive has taken yet. Senders lock nothing, so two of them may choose the same number.
CREATE TABLE queuety.signal (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    job_id bigint NOT NULL,
    sent_at timestamptz NOT NULL,    -- when its sender committed
    number bigint NOT NULL,          -- above that of every signal to its job that its sender could see
    name text NOT NULL,
    value jsonb NOT NULL
);

CREATE INDEX signal_by_job ON queuety.signal (job_id, number) WHERE number > 0;
CREATE INDEX signal_by_name ON queuety.signal (job_id, name, sent_at, number);

-- Jobs for which something may have happened; see steps/waking.sql. It has no key, so that an insert waits
-- for nobody.
CREATE TABLE queuety.wake_check (
    job_id bigint NOT NULL,
    due_at timestamptz NOT NULL,
    tries int NOT NULL               -- how often its job was found locked
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

-- New checks come before those that were put off.
CREATE INDEX wake_check_in_order ON queuety.wake_check (least(tries, 1), due_at);

-- The handlers that have had a job with steps. It has no key either, and may list one twice.
CREATE TABLE queuety.step_handler (
    name text NOT NULL
);

CREATE INDEX step_handler_by_name ON queuety.step_handler (name);

-- The workers that can run jobs with steps.
CREATE TABLE queuety.step_worker (
    worker_id bigint PRIMARY KEY
);

ALTER TABLE queuety.wake_check REPLICA IDENTITY FULL;
ALTER TABLE queuety.step_handler REPLICA IDENTITY FULL;
