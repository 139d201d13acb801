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

-- Changes to queuety.unique_job that wait for the commit in the same way; see dispatch/key_holders.sql.
CREATE TABLE queuety.holder_change (
    writer xid8,
    key bytea,
    number int,
    job_id bigint NOT NULL,          -- 0 if the key is free
    PRIMARY KEY (writer, key, number)
);
