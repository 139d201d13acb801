-- When to look at each job that has a deadline; see base/deadlines.sql. It has no key, so that an insert
-- waits for nobody.
CREATE TABLE queuety.expiry (
    job_id bigint NOT NULL,
    due_at timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX expiry_in_order ON queuety.expiry (due_at, job_id);
CREATE INDEX expiry_by_job ON queuety.expiry (job_id);

-- How far workers have got in that table; see worker/expiring.sql. It has one row at most.
CREATE TABLE queuety.expiry_sweep (
    step bigint NOT NULL,            -- counts up, so that a lookup can take the newest version first
    reached_at timestamptz NOT NULL, -- with reached_id: the next step starts after this
    reached_id bigint NOT NULL,
    next_step_at timestamptz,        -- NULL unless the last step has left more
    restart_at timestamptz,          -- when to start from the front again; NULL if it is there
    wasted interval NOT NULL,        -- the time that this lap has spent on locked rows and dead entries
    has_skipped boolean NOT NULL     -- this lap has passed a job that was locked
);

CREATE INDEX expiry_sweep_by_step ON queuety.expiry_sweep (step);

ALTER TABLE queuety.expiry REPLICA IDENTITY FULL;
ALTER TABLE queuety.expiry_sweep REPLICA IDENTITY FULL;

-- The expires_in and expires_at that a replacement gives its twin, or NULL if it gives none.
ALTER TABLE queuety.replacement ADD COLUMN expiry jsonb;
