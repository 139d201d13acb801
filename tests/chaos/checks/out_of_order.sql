-- Jobs that were claimed while their order key was another job's.
WITH stay AS MATERIALIZED (
    SELECT p.*, (SELECT min(u.time) FROM chaos.use u WHERE u.job = p.job AND u.units > 0) AS claimed,
        coalesce(CASE
            -- A job that does not hold its key leaves the line at its first ending. A retry joins anew.
            WHEN NOT p.holds THEN ended.first
            WHEN NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = p.job) THEN ended.last
        END, 'infinity') AS left_line
    FROM chaos.place p LEFT JOIN (
        SELECT job, min(finished) AS first,
            max(CASE status WHEN 'buried' THEN kept_until ELSE finished END) AS last
        FROM chaos.ending GROUP BY job
    ) ended USING (job)
)
SELECT b.key, b.job, a.job AS passed
FROM stay a JOIN stay b ON b.key = a.key AND b.job <> a.job AND b.claimed < a.left_line
WHERE a.claimed < b.claimed  -- Once claimed, a job keeps the key between its attempts too.
    OR CASE WHEN a.transaction = b.transaction THEN a.number < b.number
        ELSE pg_visible_in_snapshot(a.transaction, b.seen) END
UNION ALL
-- This covers jobs that have left their line and been retried.
SELECT key, job, NULL FROM (
    SELECT p.key, u.job, u.units, sum(u.units) OVER (PARTITION BY p.key ORDER BY u.time, u.units) AS held
    FROM chaos.place p JOIN chaos.use u ON u.job = p.job AND u.cap = p.key
) running WHERE units > 0 AND held > 1
