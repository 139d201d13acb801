-- Jobs that are gone, or that ended twice, in the wrong way, or without having run.
SELECT x.job, x.status AS expected, e.status, e.handler, e.endings
FROM chaos.expected x LEFT JOIN (
    -- A buried job that was retried has one ending for each burial, and then its last.
    SELECT DISTINCT ON (job) *, count(*) FILTER (WHERE status <> 'buried') OVER (PARTITION BY job) AS endings
    FROM chaos.ending ORDER BY job, finished DESC
) e USING (job)
LEFT JOIN (SELECT job, count(done) AS done FROM chaos.attempt GROUP BY job) ran USING (job)
WHERE NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = x.job) AND (
    e.status IS NULL OR e.status <> x.status OR e.endings > 1
    OR (x.payload IS NOT NULL AND e.payload IS DISTINCT FROM x.payload)
    OR (e.status = 'buried' AND ran.job IS NULL)
    OR (e.status = 'completed' AND coalesce(ran.done, 0) = 0
        AND x.job NOT IN (SELECT job FROM chaos.repair WHERE action = 'skip'))
    OR (e.handler IN ('transactional', 'returns_after_commit')
        AND x.job NOT IN (SELECT job FROM chaos.effect)))
