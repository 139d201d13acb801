-- Batches whose counts differ from how their members ended last.
WITH members AS (
    SELECT batch, count(*) AS total, max(finished) AS finished,
        count(*) FILTER (WHERE status = 'completed') AS completed, count(*) FILTER (WHERE status = 'buried') AS buried,
        count(*) FILTER (WHERE status = 'cancelled') AS cancelled
    FROM (
        -- A buried member that is skipped or discarded gets its batch back only after that ending.
        SELECT DISTINCT ON (job) max(batch) OVER (PARTITION BY job) AS batch, status, finished FROM chaos.ending
        WHERE job NOT IN (SELECT id FROM queuety.job) ORDER BY job, finished DESC) last
    WHERE batch IS NOT NULL GROUP BY batch
)
SELECT batch, ARRAY[b.completed, b.buried, b.cancelled] AS counts, ARRAY[m.completed, m.buried, m.cancelled] AS expected
FROM chaos.batch b JOIN members m USING (batch, total)
WHERE (b.completed, b.buried, b.cancelled) <> (m.completed, m.buried, m.cancelled)
