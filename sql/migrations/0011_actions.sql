-- What operators have done to each job. The rows stay for as long as the job does.
CREATE TABLE queuety.action (
    job_id bigint,
    number bigint,                   -- counts a job's actions from 1
    acted_at timestamptz NOT NULL,
    new_job_id bigint,               -- of a rerun
    action text NOT NULL,            -- the name of its function
    actor text NOT NULL,             -- session_user
    old_payload jsonb,               -- the one that set_payload replaced
    PRIMARY KEY (job_id, number)
);

-- It gets another parameter, whose default serves a call of version 0.1 that is under way.
DROP FUNCTION IF EXISTS queuety.hold_if_pending(bigint);
