-- Writes in a handler's transaction() that were committed more than once.
SELECT job, count(*) AS times FROM chaos.effect GROUP BY job HAVING count(*) > 1
