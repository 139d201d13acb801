-- Jobs that were claimed after their deadline, or cancelled before it or after a step. The margin is for rounding.
SELECT job, 'claimed' AS event, time - deadline AS seconds_after FROM chaos.timed_claim WHERE time > deadline + 0.0001
UNION ALL
SELECT job, status, finished - created - (payload -> 'lifetime')::float8 FROM chaos.ending
WHERE handler LIKE 'perishable%' AND status = 'cancelled'
    AND finished < created + (payload -> 'lifetime')::float8 - 0.0001
UNION ALL
SELECT job, 'cancelled with steps', NULL FROM chaos.ending
WHERE handler = 'expiring_workflow' AND status = 'cancelled' AND job IN (SELECT job FROM chaos.step)
