ALTER TABLE queuety.schedule
    ADD COLUMN paused_at timestamptz,
    ADD COLUMN skipped_ticks bigint NOT NULL DEFAULT 0,  -- since its last job, because of `overlap`
    ADD COLUMN ended_job_id bigint,                      -- the newest job that a tick found ended
    ADD COLUMN overlapped_job_id bigint,                 -- a later one, which a tick found unfinished
    ADD COLUMN bare_job jsonb;                           -- without its payload, which lists need not read

UPDATE queuety.schedule SET bare_job = job - 'payload';

-- Workers find schedules only through this index, so paused ones cost them nothing.
DROP INDEX queuety.schedule_by_next_tick;
CREATE INDEX schedule_by_next_tick ON queuety.schedule (next_at NULLS FIRST) WHERE paused_at IS NULL;
