-- Jobs that waited through 16 looks in a row, some 8 s, for something that had happened.
SELECT DISTINCT job, name AS waits_for FROM (
    SELECT job, name, look - lag(look, 16) OVER (PARTITION BY job, name ORDER BY look) AS length FROM chaos.sleeper
) streak WHERE length = 16
