-- Receives that got another signal than the next, and deadlines that were decided wrongly.
-- The steps "vote 2" and, if that times out, "vote 2 late" must get the second signal named "vote".
SELECT s.job, s.name, problem
FROM chaos.step s
LEFT JOIN chaos.signal g ON g.job = s.job AND g.name = s.signal
    AND s.name IN (g.name || ' ' || g.number, g.name || ' ' || g.number || ' late')
LEFT JOIN journal.commit c USING (sending), LATERAL (
    SELECT CASE
        WHEN s.error IS NOT NULL THEN CASE WHEN c.time < s.deadline THEN 'timed out after the commit' END
        WHEN s.result IS DISTINCT FROM g.result OR g.job IS NULL THEN 'got the wrong signal'
        WHEN c.began > s.deadline THEN 'got a signal that was too late' END
) found (problem)
WHERE s.kind = 'receive' AND s.name <> 'permission' AND problem IS NOT NULL
