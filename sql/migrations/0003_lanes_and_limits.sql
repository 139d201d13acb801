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
    queue text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX lane_by_number ON queuety.lane (lane, priority, queue, changed_at);
CREATE INDEX lane_in_turn ON queuety.lane (queue, priority, handler_lane, turn_at, first_id) WHERE gate IS NULL;
CREATE INDEX lane_at_gate ON queuety.lane (gate, waiting_since) WHERE gate IS NOT NULL;

-- Word of jobs that have become ready in a limited lane; see lanes/arrivals.sql.
CREATE TABLE queuety.arrival (
    lane bigint NOT NULL,
    handler_lane bigint NOT NULL,
    first_at timestamptz NOT NULL,
    first_id bigint NOT NULL,
    arrived_at timestamptz NOT NULL,
    priority int NOT NULL,
    queue text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX arrival_in_order ON queuety.arrival (queue, arrived_at);

ALTER TABLE queuety.lane REPLICA IDENTITY FULL;
ALTER TABLE queuety.arrival REPLICA IDENTITY FULL;

-- Run-time limits, which outweigh those that jobs and handlers carry.
CREATE TABLE queuety.limit_override (
    kind text,                       -- 'group' or 'window'
    name text COLLATE "C",           -- the group's name, or the window's key
    allowed int NOT NULL,
    span interval,                   -- of a window
    PRIMARY KEY (kind, name)
);
