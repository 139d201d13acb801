-- Claims that took a group, a budget or a unique key past its limit, or came too fast for a rate.
SELECT cap, job, held AS reached, most FROM (
    SELECT u.cap, u.job, u.units, c.most,
        sum(u.units) OVER (PARTITION BY u.cap ORDER BY u.time, u.units) AS held
    FROM chaos.use u JOIN chaos.cap c ON c.name = u.cap WHERE c.seconds IS NULL
) running WHERE units > 0 AND held > most
UNION ALL
SELECT u.cap, u.job, within.units, c.most
FROM chaos.use u JOIN chaos.cap c ON c.name = u.cap, LATERAL (
    -- These claims are sure to lie in the window that begins with u. Times are exact to a microsecond.
    SELECT count(*), sum(later.units) FROM chaos.use later
    WHERE later.cap = u.cap AND later.units > 0 AND later.earliest >= u.earliest
        AND later.time >= u.earliest AND later.time < u.earliest + c.seconds - 1e-6
) within (claims, units)
-- A job that costs more than the whole limit may start, if it has the window to itself.
WHERE u.units > 0 AND c.seconds IS NOT NULL AND within.units > c.most AND within.claims > 1
