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
-- The stray entries stand for real claims, so they are kept. All entries of such a window are
-- numbered anew in order of time, above the highest number so that no two collide on the way.
LOCK queuety.rate_window IN EXCLUSIVE MODE;

WITH damaged AS (
    SELECT newest.key, newest.number AS highest
    FROM (SELECT e.key, max(e.number) AS number FROM queuety.rate_entry e GROUP BY e.key) newest
    LEFT JOIN queuety.rate_window w ON w.key = newest.key
    WHERE newest.number > coalesce(w.last_number, 0)
), renumbered AS (
    UPDATE queuety.rate_entry e SET number = ordered.new_number
    FROM (
        SELECT o.key, o.number,
            d.highest + row_number() OVER (PARTITION BY o.key ORDER BY o.taken_at, o.number) AS new_number
        FROM queuety.rate_entry o JOIN damaged d ON d.key = o.key
    ) ordered
    WHERE (e.key, e.number) = (ordered.key, ordered.number)
    RETURNING e.key, e.number
)
-- A window that is still missing took its span with it. Its entries are kept for a day.
INSERT INTO queuety.rate_window (key, last_number, longest)
SELECT r.key, max(r.number), '1 day' FROM renumbered r GROUP BY r.key
ON CONFLICT (key) DO UPDATE SET last_number = excluded.last_number;

-- From here on, types.sql defines these. Renaming them first spares it replacing them.
ALTER TYPE queuety.place RENAME TO lane_entry;
ALTER TYPE queuety.promise RENAME TO admitted_job;
ALTER TYPE queuety.claim_round RENAME ATTRIBUTE promises TO admitted;
