-- Replacements of unique jobs that are written to the job when their transaction commits, which also
-- deletes these rows; see dispatch/replacing.sql.
CREATE TABLE queuety.replacement (
    writer xid8,
    job_id bigint,
    number int,                      -- from 1; the highest counts
    payload_bytes int NOT NULL,
    available_at timestamptz NOT NULL,
    payload jsonb NOT NULL,
    PRIMARY KEY (writer, job_id, number)
);
