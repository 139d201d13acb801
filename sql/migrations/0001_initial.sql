-- There are no foreign keys or checks: only the functions write here, a check is parsed again for
-- every statement, and a foreign key would make a dispatch lock rows that workers need.

CREATE SCHEMA IF NOT EXISTS queuety;

CREATE TABLE queuety.installation (
    is_only_row boolean PRIMARY KEY DEFAULT true,
    version int NOT NULL,
    oldest_client int NOT NULL,
    checksum text NOT NULL,
    api_schema text NOT NULL,
    retention interval NOT NULL DEFAULT '7 days'
);

-- What `queuety-pg grant` gave out, so that an upgrade can extend it to new functions.
CREATE TABLE queuety.grantee (
    role_name text,
    kind text,
    PRIMARY KEY (role_name, kind)
);

CREATE SEQUENCE queuety.job_id;
CREATE SEQUENCE queuety.claim_token;

-- Unfinished jobs. One is processing while it has a claim, and pending otherwise.
CREATE TABLE queuety.job (
    -- A claim adds a second entry for each job. With room for it, no page has to split.
    id bigint PRIMARY KEY WITH (fillfactor = 48),
    lane bigint NOT NULL,            -- see lanes.sql
    available_at timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    started_at timestamptz,
    claim bigint,
    worker_id bigint,
    batch_id bigint,
    priority int NOT NULL,
    attempts int NOT NULL,
    max_attempts int NOT NULL,       -- as of the last claim, or as the dispatcher expected it
    losses int NOT NULL,             -- how often a process was lost while it held this job
    waiting_for int NOT NULL,        -- dependencies not yet met
    payload_bytes int NOT NULL,
    cost_units int,                  -- held while processing
    announce boolean NOT NULL,       -- see waking.sql
    unrouted boolean NOT NULL,       -- named no queue, and its handler was not yet published
    queue text NOT NULL,
    handler text NOT NULL,
    payload jsonb NOT NULL,
    options jsonb,                   -- the dispatch's options that outlive the dispatch
    unique_key bytea,
    held_group text,                 -- held while processing
    verdict text,                    -- 'overdue' or 'cancelled', given while its code still runs
    last_error text,
    progress jsonb
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_cost_delay = 1);

CREATE INDEX job_ready ON queuety.job (queue, priority, lane, available_at, id)
    WHERE claim IS NULL AND waiting_for = 0;
CREATE INDEX job_by_worker ON queuety.job (worker_id) WHERE worker_id IS NOT NULL;
CREATE INDEX job_by_held_group ON queuety.job (held_group) WHERE held_group IS NOT NULL;

-- Finished jobs. Moving them here keeps the indexes above as small as the backlog.
CREATE TABLE queuety.history (
    id bigint PRIMARY KEY,
    available_at timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    started_at timestamptz,
    finished_at timestamptz NOT NULL,
    claim bigint,
    batch_id bigint,
    run_microseconds bigint,
    priority int NOT NULL,
    attempts int NOT NULL,
    max_attempts int NOT NULL,
    status text NOT NULL,            -- 'completed', 'buried' or 'cancelled'
    queue text NOT NULL,
    handler text NOT NULL,
    payload jsonb NOT NULL,
    options jsonb,
    unique_key bytea,
    last_error text,
    result jsonb,
    progress jsonb
);

CREATE INDEX history_by_age ON queuety.history (finished_at) WHERE status <> 'buried';
CREATE INDEX history_buried ON queuety.history (queue, id) WHERE status = 'buried';

CREATE TABLE queuety.failure (
    job_id bigint NOT NULL,
    failed_at timestamptz NOT NULL,
    attempt int NOT NULL,
    error_type text NOT NULL,
    message text NOT NULL,
    traceback text NOT NULL
);

CREATE INDEX failure_by_job ON queuety.failure (job_id, failed_at);
CREATE INDEX failure_by_age ON queuety.failure (failed_at);

CREATE TABLE queuety.handler (
    name text PRIMARY KEY,
    settings jsonb NOT NULL,
    -- These five follow from the settings, and spare dispatches and claims working them out.
    is_limited boolean NOT NULL,
    queue text NOT NULL,
    priority int NOT NULL,
    max_attempts int NOT NULL,
    lane bigint NOT NULL,
    first_queue text,
    first_published_at timestamptz NOT NULL
);

CREATE TABLE queuety.worker (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    queues text[],                   -- NULL for all
    handlers text[] NOT NULL,
    concurrency int NOT NULL,
    backoff jsonb NOT NULL,
    stale_timeout interval NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL,
    asleep_since timestamptz,
    is_lost boolean NOT NULL DEFAULT false
) WITH (fillfactor = 50);

CREATE TABLE queuety.paused_queue (
    queue text PRIMARY KEY
);

-- The newest job dispatched under each unique key. Dispatchers meet here, not on the job's row,
-- which a worker must be free to move.
CREATE TABLE queuety.unique_job (
    key bytea PRIMARY KEY,
    job_id bigint NOT NULL
);

CREATE TABLE queuety.dependency (
    parent_id bigint,
    child_id bigint,
    state text NOT NULL,             -- 'new', 'waiting' or 'met'; see dependencies.sql
    any_outcome boolean NOT NULL,    -- met however the parent ends
    PRIMARY KEY (parent_id, child_id)
);

CREATE INDEX dependency_by_child ON queuety.dependency (child_id);
CREATE INDEX dependency_new ON queuety.dependency (parent_id) WHERE state = 'new';

-- Buried and cancelled jobs that were purged lately, for children that commit only afterwards.
CREATE TABLE queuety.purged_failure (
    job_id bigint PRIMARY KEY,
    purged_at timestamptz NOT NULL
);

CREATE TABLE queuety.rate_window (
    key text PRIMARY KEY,
    last_number bigint NOT NULL,
    longest interval NOT NULL        -- how long its entries matter
);

CREATE TABLE queuety.rate_entry (
    key text,
    number bigint,
    taken_at timestamptz NOT NULL,
    PRIMARY KEY (key, number)
);

CREATE TABLE queuety.budget (
    kind text,                       -- 'queue' or 'group'
    name text,
    units int NOT NULL,
    reserved_for bigint,             -- the job that is next, which later ones must leave room for
    PRIMARY KEY (kind, name)
);

-- A lock is held for as long as its job still has this claim.
CREATE TABLE queuety.lock (
    key text PRIMARY KEY,
    job_id bigint NOT NULL,
    claim bigint NOT NULL
);

CREATE TABLE queuety.lock_waiter (
    key text,
    job_id bigint,
    PRIMARY KEY (job_id, key)
);

CREATE INDEX lock_waiter_in_turn ON queuety.lock_waiter (key, job_id);

CREATE TABLE queuety.batch (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text,
    first_job_id bigint,             -- members are found by id range, so that jobs need no index
    last_job_id bigint,
    total int NOT NULL,
    completed int NOT NULL DEFAULT 0,
    buried int NOT NULL DEFAULT 0,
    cancelled int NOT NULL DEFAULT 0,
    allow_failures boolean NOT NULL,
    callbacks jsonb NOT NULL,        -- those not yet enqueued
    created_at timestamptz NOT NULL,
    cancelled_at timestamptz,
    finished_at timestamptz
) WITH (fillfactor = 50);

CREATE TABLE queuety.schedule (
    name text PRIMARY KEY,
    job jsonb NOT NULL,              -- an item of a job list
    cron text,                       -- this, or `every`
    every interval,
    timezone text NOT NULL,
    overlap text NOT NULL,           -- 'allow' or 'skip'
    created_at timestamptz NOT NULL, -- or last given new timing
    next_at timestamptz,             -- NULL until a worker has read its cron
    last_tick_at timestamptz,
    last_job_id bigint,
    last_error text
);

-- A place in the order of a lane, and the job that stands there.
CREATE TYPE queuety.place AS (available_at timestamptz, id bigint, row_id tid, payload_bytes int);

-- Why a job may not start now: 'group full', 'rate window', 'group budget' or 'queue budget'.
CREATE TYPE queuety.refusal AS (reason text, name text, until timestamptz);

-- What a claim has promised to a limited job, and not yet written to the job's row.
CREATE TYPE queuety.promise AS (queue text, held_group text, cost_units int);

-- What one claim has gathered so far.
CREATE TYPE queuety.claim_round AS (
    at timestamptz,
    published jsonb,                 -- the settings of each of the worker's handlers
    plain_lanes bigint[],            -- of the worker's handlers that have no limits
    limited_lanes bigint[],          -- of those that have
    slots int,                       -- jobs that would start at once
    wanted int,                      -- those, and the look-ahead
    picked queuety.place[],
    picked_bytes bigint,
    promises queuety.promise[],
    cursor jsonb,
    used_bookmark boolean,
    is_blocked boolean,              -- a job waits for another to finish
    is_contended boolean,            -- another worker was deciding on a limit
    wake_at timestamptz
);
