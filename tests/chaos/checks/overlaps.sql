-- Attempts whose code, thread or program was still running after the job had started again.
SELECT a.job, (SELECT min(e.handler) FROM chaos.ending e WHERE e.job = a.job) AS handler,
    a.pid, retry.pid AS retry_pid, round((a.last_seen - retry.started)::numeric, 3) AS seconds
FROM chaos.attempt a JOIN chaos.attempt retry USING (job)
WHERE retry.started > a.started AND retry.started < a.last_seen AND (a.pid = retry.pid OR NOT (
    -- A worker that was frozen or cut off until its lease ran out runs on beside the others.
    EXISTS (SELECT FROM chaos.departure d
            WHERE d.pid IN (a.pid, retry.pid) AND NOT d.had_lease AND d.time < retry.started)
    -- So does one whose claim was lost in a failover. It may start the job a little afterwards.
    OR EXISTS (SELECT FROM chaos.loss l WHERE a.last_seen > l.since AND a.started < l.until + 5)))
