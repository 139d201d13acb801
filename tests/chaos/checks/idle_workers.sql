-- Workers that had a free slot through 16 looks in a row, some 8 s, while a job was free at each look.
WITH streak AS MATERIALIZED (
    SELECT pid, slots, job, caps, time AS until, look - lag(look, 16) OVER looks AS length,
        lag(time, 16) OVER looks AS since
    FROM chaos.sighting WINDOW looks AS (PARTITION BY pid, caps ORDER BY look)
)
SELECT DISTINCT ON (pid) pid, job, caps, to_timestamp(since)::time(0) AS since FROM streak s
WHERE length = 16
    -- A worker that is merely slow still gets through jobs. This one ran fewer in all than it has slots.
    AND NOT EXISTS (
        SELECT FROM chaos.attempt a WHERE a.pid = s.pid AND a.last_seen >= s.since AND a.started <= s.until
        ORDER BY a.last_seen OFFSET s.slots - 1)
    -- A limited job counts as free only if nothing held or took any of its limits in that time.
    AND NOT EXISTS (SELECT FROM chaos.use u WHERE u.cap = ANY (s.caps) AND u.time BETWEEN s.since AND s.until)
    AND NOT EXISTS (
        SELECT FROM chaos.use u WHERE u.cap = ANY (s.caps) AND u.time < s.since HAVING sum(u.units) > 0)
ORDER BY pid, s.since
