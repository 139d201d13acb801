-- Results, as stored or as someone read them, that differ from what the job returned.
WITH stored AS MATERIALIZED (
    SELECT job, handler, attempts, result, kept_until FROM chaos.ending
    WHERE status = 'completed' AND (result IS NOT NULL OR starts_with(handler, 'returns'))
), seen AS (
    SELECT job, 'the database' AS reader, result, attempts AS number, kept_until AS time FROM stored
    UNION ALL
    SELECT job, reader, result, NULL, time FROM journal.reading
)
SELECT job, stored.handler, seen.reader, seen.result IS NULL AS is_missing
FROM seen JOIN stored USING (job)
WHERE NOT EXISTS (
    SELECT FROM chaos.attempt a
    WHERE a.job = seen.job AND a.number = coalesce(seen.number, a.number) AND (a.result = seen.result
        -- A job that transaction() completed has no result if its handler was stopped after the commit,
        -- or if its process went before the value was delivered. A process stops its handlers a little
        -- before it goes, and a failover can hide that it went.
        OR (seen.result IS NULL AND stored.handler = 'returns_after_commit' AND a.done IS NOT NULL AND (
            a.result IS NULL
            OR EXISTS (SELECT FROM chaos.departure d WHERE d.pid = a.pid AND d.time < seen.time + 5)
            OR EXISTS (SELECT FROM chaos.loss l WHERE a.started < l.until AND seen.time > l.since)))))
