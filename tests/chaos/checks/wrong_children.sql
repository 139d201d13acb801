-- Children that were dispatched twice, and runs whose outcome their children do not account for.
WITH child AS MATERIALIZED (
    SELECT job, parent, name, position, min(time) AS time FROM chaos.child GROUP BY job, parent, name, position
), run AS MATERIALIZED (
    -- For each run, the newest child in each position, and how that stood when the outcome was stored.
    SELECT s.job, s.name, s.error, s.time, (
        SELECT e.status FROM chaos.ending e WHERE e.job = c.job AND e.finished < s.time
            AND e.finished > (SELECT max(r.time) FROM chaos.child r WHERE r.job = c.job AND r.time < s.time)
        LIMIT 1) AS status
    FROM chaos.step s LEFT JOIN LATERAL (
        SELECT DISTINCT ON (position) job FROM chaos.child c
        WHERE c.parent = s.job AND c.name = s.name AND c.time < s.time ORDER BY position, time DESC
    ) c ON true WHERE s.kind = 'run'
)
SELECT parent, name, 'has dispatched a child twice' AS problem
FROM child a JOIN child b USING (parent, name, position)
WHERE b.job > a.job AND NOT EXISTS (
    SELECT FROM chaos.rewind r
    WHERE r.job = a.parent AND r.name = a.name AND r.is_whole AND r.time BETWEEN a.time AND b.time)
UNION
SELECT job, name, CASE WHEN bool_or(status IS NULL) THEN 'has ended before a child' ELSE 'has the wrong outcome' END
FROM run GROUP BY job, name, time, error
HAVING bool_or(status IS NULL) OR bool_and(status = 'completed') <> (error IS NULL)
