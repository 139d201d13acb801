-- Batches whose counts differ from how their members ended last.
WITH members AS (
    SELECT batch, count(*) AS total, max(finished) AS finished,
        count(*) FILTER (WHERE status = 'completed') AS completed, count(*) FILTER (WHERE status = 'buried') AS buried,
        count(*) FILTER (WHERE status = 'cancelled') AS cancelled
    FROM (
        SELECT DISTINCT ON (job) * FROM chaos.ending
        WHERE batch IS NOT NULL AND job NOT IN (SELECT id FROM queuety.job) ORDER BY job, finished DESC) last
    GROUP BY batch
)
SELECT batch, ARRAY[b.completed, b.buried, b.cancelled] AS counts, ARRAY[m.completed, m.buried, m.cancelled] AS expected
FROM chaos.batch b JOIN members m USING (batch, total)
WHERE (b.completed, b.buried, b.cancelled) <> (m.completed, m.buried, m.cancelled)
