-- A step of kind 'run': how far the work on its children has got. Only a transaction that has locked the
-- parent, in queuety.job or in queuety.history, writes here.
CREATE TABLE queuety.run (
    job_id bigint,
    result_bytes bigint NOT NULL DEFAULT 0,     -- of the results that are stored so far
    ended_at timestamptz,                       -- when all its children were seen to have ended
    collected_by bigint,                        -- the claim that the next four columns hold for
    last_collected int NOT NULL DEFAULT 0,      -- a position; see steps/run_results.sql
    failed int NOT NULL DEFAULT 0,
    first_failed int,
    first_lost int,
    children int NOT NULL,
    last_unended int NOT NULL,                  -- those after it were seen to have ended; see steps/children.sql
    last_uncancelled int NOT NULL,              -- those after it need no cancelling; see steps/children_cancelling.sql
    last_untried int,                           -- how far a cancellation has gone on past a locked child
    is_fatal boolean NOT NULL DEFAULT false,    -- its uncaught failure has buried the parent
    needs_jobs boolean NOT NULL DEFAULT false,  -- a retry wants some children dispatched anew
    name text,
    PRIMARY KEY (job_id, name)
);

CREATE INDEX run_open ON queuety.run (job_id) WHERE last_uncancelled > 0;

-- The children of each run. Their results are copied here, so that they last as long as the parent does.
CREATE TABLE queuety.child (
    job_id bigint,                   -- the parent
    child_id bigint,                 -- NULL while it has to be dispatched anew
    position int,                    -- in its run's list, from 1
    result_bytes int,                -- NULL until its result is stored
    name text,                       -- of the run
    result jsonb,
    PRIMARY KEY (job_id, name, position)
);

CREATE INDEX child_by_id ON queuety.child (child_id);

-- These get another parameter. Version 0.1 has neither.
DROP FUNCTION IF EXISTS queuety.insert_items, queuety.make_pending;
