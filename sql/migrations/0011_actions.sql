-- What operators have done to each job. The rows stay for as long as the job does.
CREATE TABLE queuety.action (
    job_id bigint,
    number bigint GENERATED ALWAYS AS IDENTITY,
    acted_at timestamptz NOT NULL,
    new_job_id bigint,               -- of a rerun
    action text NOT NULL,            -- the name of its function
    actor text NOT NULL,             -- session_user
    old_payload jsonb,               -- the one that set_payload replaced
    PRIMARY KEY (job_id, number)
);
