-- The directory of limited lanes; see lanes/directory.sql. Only workers write to it.
--
-- None of these tables has a unique index. Under an old snapshot, checking one would read every dead
-- version of the key. A lookup takes the newest version instead, and advisory locks prevent duplicates.
CREATE TABLE queuety.lane (
    lane bigint NOT NULL,
    handler_lane bigint NOT NULL,
    turn_at timestamptz NOT NULL,    -- when to look at it; 'infinity' if it is empty
    first_at timestamptz NOT NULL,   -- with first_id: no ready job of the lane comes before this
    first_id bigint NOT NULL,
    waiting_since timestamptz NOT NULL,
    changed_at timestamptz NOT NULL,
    gate bigint,                     -- NULL unless it is parked at one
    priority int NOT NULL,
    queue text COLLATE "C" NOT NULL,
    group_limit int,                 -- as of its last visit; a claim reads no more jobs than that
    simple_group text                -- see claim/simple_lanes.sql
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX lane_by_number ON queuety.lane (lane, priority, queue, changed_at);
CREATE INDEX lane_in_turn ON queuety.lane (queue, priority, handler_lane, turn_at, first_id) WHERE gate IS NULL;
CREATE INDEX lane_at_gate ON queuety.lane (gate, waiting_since) WHERE gate IS NOT NULL;
CREATE INDEX lane_empty ON queuety.lane (changed_at) WHERE turn_at = 'infinity';

-- Word of jobs that have become ready in a limited lane; see lanes/arrivals.sql.
CREATE TABLE queuety.arrival (
    lane bigint NOT NULL,
    handler_lane bigint NOT NULL,
    first_at timestamptz NOT NULL,
    first_id bigint NOT NULL,
    arrived_at timestamptz NOT NULL,
    priority int NOT NULL,
    queue text COLLATE "C" NOT NULL,
    keeps_turn boolean NOT NULL DEFAULT false  -- the lane's turn is first_at, and not at the back
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX arrival_in_order ON queuety.arrival (queue, priority, arrived_at);

-- Where lanes wait for a closed limit; see lanes/gates.sql.
CREATE TABLE queuety.gate (
    id bigint NOT NULL,
    limit_key bigint NOT NULL,       -- the key of the limit's advisory lock
    handler_lane bigint NOT NULL,
    opens_at timestamptz NOT NULL,   -- 'infinity' if no lane waits here
    first_waiting timestamptz NOT NULL,  -- no lane here has an earlier waiting_since
    created_at timestamptz NOT NULL,
    changed_at timestamptz NOT NULL,
    priority int NOT NULL,
    is_window boolean NOT NULL,
    queue text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX gate_by_limit ON queuety.gate (limit_key, id, changed_at);
-- These two spell the same condition differently, so that the planner cannot take one for the other.
CREATE INDEX gate_in_order ON queuety.gate (queue, priority, opens_at) WHERE opens_at < 'infinity';
CREATE INDEX gate_of_group ON queuety.gate (queue, priority, handler_lane)
    WHERE NOT is_window AND opens_at <> 'infinity';
CREATE INDEX gate_empty ON queuety.gate (changed_at) WHERE opens_at = 'infinity';

-- Word that limits may have opened before their time; see lanes/reopening.sql.
CREATE TABLE queuety.reopening (
    first_key bigint NOT NULL,       -- with first_gate: the first gate that is left to open
    first_gate bigint NOT NULL,
    last_key bigint NOT NULL,
    handler_lane bigint,             -- NULL for all
    due_at timestamptz NOT NULL,
    repeats boolean NOT NULL
);

CREATE INDEX reopening_due ON queuety.reopening (due_at);

-- The job that is next at a limit; see claim/reservations.sql. This replaces budget.reserved_for.
CREATE TABLE queuety.reservation (
    limit_key bigint NOT NULL,
    job_id bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    job_version xid NOT NULL         -- the xmin of the job's row
);

CREATE INDEX reservation_by_limit ON queuety.reservation (limit_key, changed_at);
CREATE INDEX reservation_by_job ON queuety.reservation (job_id);

-- The jobs that may be running under a limit; see claim/usage.sql.
CREATE TABLE queuety.running_list (
    id bigint NOT NULL,
    limit_key bigint NOT NULL,
    changed_at timestamptz NOT NULL,
    job_ids bigint[] NOT NULL
);

CREATE INDEX running_list_by_id ON queuety.running_list (id, changed_at);

-- How far workers have got in listing the lanes that were there before the directory; see
-- lanes/carry_over.sql.
CREATE TABLE queuety.carry_over (
    is_only_row boolean PRIMARY KEY DEFAULT true,
    queue text NOT NULL DEFAULT '',
    priority int NOT NULL DEFAULT 0,
    lane bigint NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT '-infinity',
    spent interval NOT NULL DEFAULT '0',
    laps int NOT NULL DEFAULT 0,
    next_xid xid8,                   -- transactions from this one on began after the upgrade
    is_last_lap boolean NOT NULL DEFAULT false
);

INSERT INTO queuety.carry_over SELECT WHERE installed_version > 0;

ALTER TABLE queuety.lane REPLICA IDENTITY FULL;
ALTER TABLE queuety.arrival REPLICA IDENTITY FULL;
ALTER TABLE queuety.gate REPLICA IDENTITY FULL;
ALTER TABLE queuety.reopening REPLICA IDENTITY FULL;
ALTER TABLE queuety.reservation REPLICA IDENTITY FULL;
ALTER TABLE queuety.running_list REPLICA IDENTITY FULL;

-- An entry now stands for the `units` numbers that end with its own. The newest entry says what the
-- last number is, so rate_window.last_number is no longer read.
ALTER TABLE queuety.rate_entry ADD COLUMN units bigint NOT NULL DEFAULT 1;
ALTER TABLE queuety.rate_window ADD COLUMN closed_at timestamptz;
-- Its collation keeps the planner from taking it for the primary key, or that for it.
CREATE INDEX rate_entry_by_time ON queuety.rate_entry (key COLLATE "C", taken_at, number);

-- These are created again with other parameters. Their callers wait for upgrade_locks.sql's locks.
DROP FUNCTION IF EXISTS
    queuety.move_bookmark, queuety.trim_entries, queuety.admit, queuety.budget_used, queuety.find_refusal;

-- Run-time limits, which outweigh those that jobs and handlers carry.
CREATE TABLE queuety.limit_override (
    kind text,                       -- 'group' or 'window'
    name text COLLATE "C",           -- the group's name, or the window's key
    allowed int NOT NULL,
    span interval,                   -- of a window
    PRIMARY KEY (kind, name)
);
