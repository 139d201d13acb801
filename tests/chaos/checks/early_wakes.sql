-- Sleeps and timeouts that ended before their time. That counts from the first call since the step was forgotten.
SELECT job, name, w.seconds, s.time - w.since AS lasted
FROM chaos.step s JOIN (
    SELECT job, name, chaos.era(job, name, time), min(seconds) AS seconds, min(time) AS since
    FROM journal.wait GROUP BY 1, 2, 3
) w USING (job, name)
WHERE (s.kind = 'sleep' OR s.error = 'SignalTimeout') AND w.era = chaos.era(job, name, s.time)
    AND s.time < w.since + w.seconds
