-- A table in a publication needs a replica identity before rows can be deleted from it, and this is
-- the only one without a primary key. Adding a key would lock out workers' reports for as long as
-- its index took to build, whereas this takes no time however many failures there are.
ALTER TABLE queuety.failure REPLICA IDENTITY FULL;

-- Where each of maintain()'s sweeps over a table will go on from.
CREATE TABLE queuety.sweep (
    name text PRIMARY KEY,
    last_key text NOT NULL
);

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

-- From here on, types.sql defines these. Renaming them first spares it replacing them.
ALTER TYPE queuety.place RENAME TO lane_entry;
ALTER TYPE queuety.promise RENAME TO admitted_job;
ALTER TYPE queuety.claim_round RENAME ATTRIBUTE promises TO admitted;

-- These are created again with other names for their parameters, which CREATE OR REPLACE cannot do.
-- Besides claims, inspect, list_budgets and dashboard_limits call some of them. Those three first
-- read queuety.failure or queuety.budget, and so wait for the locks in upgrade_locks.sql.
DROP FUNCTION IF EXISTS
    queuety.admit, queuety.budget_used, queuety.find_refusal, queuety.fits_budget, queuety.pick_limited;
