-- Transaction steps whose write was committed twice or without its step, or whose step was stored without its write.
-- The write and the step carry the same value, which no other call of the function has.
SELECT job, name, count(*) FILTER (WHERE is_write) AS writes, count(*) FILTER (WHERE NOT is_write) AS steps
FROM (
    SELECT job, name, result, time, true AS is_write FROM chaos.step_effect
    UNION ALL
    SELECT job, name, result, time, false FROM chaos.step WHERE kind = 'transaction'
) committed
GROUP BY job, name, chaos.era(job, name, time)
HAVING count(*) <> 2 OR count(DISTINCT is_write) <> 2 OR count(DISTINCT result) <> 1
