-- Order keys; order/advancing.sql explains how these tables work together.

-- What has happened to ordered jobs, and has yet to be applied to their lines. It has no key, so that
-- an insert waits for nobody.
CREATE TABLE queuety.line_change (
    writer xid8 NOT NULL DEFAULT pg_current_xact_id(),
    number bigint NOT NULL,          -- the order in which changes of one kind are applied
    tries int NOT NULL DEFAULT 0,    -- how often the jobs of a 'release' were found locked
    kind text COLLATE "C" NOT NULL,  -- 'join', 'backlog' (a join that others may pass), 'leave', 'bulk leave' or 'release'
    job_ids bigint[] NOT NULL,
    keys text[] COLLATE "C",         -- of a join: each job's order key
    ahead_of bigint[]                -- of the join of a retried job: jobs that wait for it
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX line_change_in_order ON queuety.line_change (kind, number);
CREATE INDEX line_change_by_writer ON queuety.line_change (writer);
CREATE INDEX line_change_retried ON queuety.line_change ((job_ids[1])) WHERE ahead_of IS NOT NULL;

-- The keys that have jobs in the backlog. A row counts until the backlog's lowest number is above its own.
CREATE TABLE queuety.backlog_key (
    number bigint NOT NULL,
    key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX backlog_key_in_order ON queuety.backlog_key (key, number);
CREATE INDEX backlog_key_by_number ON queuety.backlog_key (number);

-- The jobs in each line, ordered by position and then by rank. Only a retried job that went ahead of
-- another shares its position, and has a rank below the highest. An entry without a job marks the end
-- of a line that has become empty.
CREATE TABLE queuety.line_entry (
    job_id bigint,
    position bigint NOT NULL,
    rank bigint NOT NULL DEFAULT 9223372036854775807,
    is_first boolean NOT NULL,
    is_released boolean NOT NULL,    -- the job's waiting_for no longer counts the line
    key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1, fillfactor = 85);

CREATE INDEX line_entry_in_order ON queuety.line_entry (key, position, rank);
CREATE INDEX line_entry_by_job ON queuety.line_entry (job_id);
CREATE INDEX line_entry_retried ON queuety.line_entry (position) WHERE rank < 9223372036854775807;

ALTER TABLE queuety.line_change REPLICA IDENTITY FULL;
ALTER TABLE queuety.backlog_key REPLICA IDENTITY FULL;
ALTER TABLE queuety.line_entry REPLICA IDENTITY FULL;

-- The buried jobs that hold their lines.
CREATE TABLE queuety.held_line (
    job_id bigint PRIMARY KEY,
    key text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL
);

CREATE INDEX held_line_by_queue ON queuety.held_line (queue, job_id);
