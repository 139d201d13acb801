-- A table in a publication needs a replica identity before rows can be deleted from it, and this is
-- the only one without a primary key. Adding a key would lock out workers' reports for as long as
-- its index took to build, whereas this takes no time however many failures there are.
ALTER TABLE queuety.failure REPLICA IDENTITY FULL;

-- Where each of maintain()'s sweeps over a table will go on from.
CREATE TABLE queuety.sweep (
    name text PRIMARY KEY,
    last_key text NOT NULL
);

-- These two hold work that was put off, because there was too much of it for one call or its rows
-- were locked; see worker/deferred_work.sql. They have no key, so that an insert waits for nobody.
CREATE TABLE queuety.edge_range (
    parent_id bigint NOT NULL,
    first_child bigint NOT NULL,
    last_child bigint NOT NULL,
    tries int NOT NULL,
    due_at timestamptz NOT NULL
);

CREATE TABLE queuety.batch_change (
    batch_id bigint NOT NULL,
    completed int NOT NULL,
    buried int NOT NULL,
    cancelled int NOT NULL,
    tries int NOT NULL,
    due_at timestamptz NOT NULL
);

CREATE INDEX edge_range_due ON queuety.edge_range (due_at);
CREATE INDEX batch_change_due ON queuety.batch_change (due_at);
ALTER TABLE queuety.edge_range REPLICA IDENTITY FULL;
ALTER TABLE queuety.batch_change REPLICA IDENTITY FULL;

-- Completed jobs whose stored result is not, or not yet, what their handler returned.
CREATE TABLE queuety.missing_result (
    job_id bigint,
    claim bigint,
    awaited_from bigint,             -- the worker that has yet to report it
    loss text,                       -- or else 'dropped', 'changed' or 'interrupted'
    reason text,
    PRIMARY KEY (job_id, claim)
);

CREATE INDEX missing_result_by_worker ON queuety.missing_result (awaited_from)
    WHERE awaited_from IS NOT NULL;

-- Who has published what; see publish/declarations.sql.
CREATE TABLE queuety.publisher (
    id bigint PRIMARY KEY,
    published_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL,
    lease interval                   -- NULL unless it is a worker
) WITH (fillfactor = 50);

CREATE TABLE queuety.declaration (
    kind text,                       -- 'handler', 'schedule' or 'setting'
    name text,
    publisher_id bigint,
    declared_at timestamptz NOT NULL,
    apply_at timestamptz,            -- NULL unless it has yet to take effect
    value jsonb NOT NULL,
    PRIMARY KEY (kind, name, publisher_id)
);

CREATE INDEX declaration_by_publisher ON queuety.declaration (publisher_id);
CREATE INDEX declaration_to_apply ON queuety.declaration (apply_at) WHERE apply_at IS NOT NULL;

-- True for a schedule that an app's code declared, and false for one that was added at run time.
ALTER TABLE queuety.schedule ADD COLUMN is_declared boolean NOT NULL DEFAULT false;
CREATE INDEX schedule_by_next_tick ON queuety.schedule (next_at NULLS FIRST);

-- Schema version 1 could delete a rate window that a claim had just entered. The window's entries
-- stayed, and its numbering began again at 1, so claims failed once they reached those entries.
--
-- The stray entries stand for real claims, so they are kept. They are older than the window's other
-- entries, and get the numbers just below those. A window that is still missing starts at 0.
WITH stray AS (
    SELECT e.key, e.number, coalesce(w.last_number, 0) AS last_number,
        row_number() OVER (PARTITION BY e.key ORDER BY e.taken_at DESC, e.number DESC) AS places_back
    FROM queuety.rate_entry e LEFT JOIN queuety.rate_window w ON w.key = e.key
    WHERE e.number > coalesce(w.last_number, 0)
), renumbered AS (
    UPDATE queuety.rate_entry e
    SET number = least((SELECT min(o.number) FROM queuety.rate_entry o WHERE o.key = s.key),
        s.last_number + 1) - s.places_back
    FROM stray s WHERE (e.key, e.number) = (s.key, s.number)
), missing AS (
    SELECT DISTINCT s.key FROM stray s WHERE s.last_number = 0
), span AS (
    -- A missing window's span was lost with it, so we look for a handler or a job that names it.
    SELECT coalesce('key ' || (named.settings ->> 'rate_key'), 'handler ' || named.handler) AS key,
        make_interval(secs => max((named.settings ->> 'rate_window')::float8)) AS longest
    FROM (
        SELECT h.name, h.settings FROM queuety.handler h
        UNION ALL
        SELECT j.handler, coalesce(h.settings, '{}') || j.options
        FROM queuety.job j LEFT JOIN queuety.handler h ON h.name = j.handler WHERE j.lane < 0
    ) AS named (handler, settings)
    WHERE named.settings ? 'rate_limit' AND EXISTS (SELECT FROM missing)
    GROUP BY 1
)
INSERT INTO queuety.rate_window (key, last_number, longest)
SELECT m.key, 0, coalesce(s.longest, '1 day') FROM missing m LEFT JOIN span s ON s.key = m.key;

-- From here on, types.sql defines these. They are renamed so as to keep their oids.
ALTER TYPE queuety.place RENAME TO lane_entry;
ALTER TYPE queuety.promise RENAME TO admitted_job;
ALTER TYPE queuety.claim_round RENAME ATTRIBUTE promises TO admitted;

-- These are created again with other names for their parameters, which CREATE OR REPLACE cannot do.
-- Besides claims, inspect, list_budgets and dashboard_limits call some of them. Those three first
-- read queuety.failure or queuety.budget, and so wait for the locks in upgrade_locks.sql.
DROP FUNCTION IF EXISTS
    queuety.admit, queuety.budget_used, queuety.find_refusal, queuety.fits_budget, queuety.pick_limited;

-- This one gets another result type.
DROP FUNCTION IF EXISTS queuety.route_waiting_jobs;
