-- Outcomes that a handler was given though they were not stored, or that differ from one attempt to the next.
WITH seen AS MATERIALIZED (
    SELECT *, chaos.era(job, name, time) FROM journal.outcome WHERE NOT chaos.was_stale(pid, time)
)
SELECT job, name, 'is not what was stored' AS problem FROM seen o
WHERE NOT EXISTS (
    SELECT FROM chaos.step s
    WHERE s.job = o.job AND s.name = o.name AND s.time < o.time AND chaos.era(s.job, s.name, s.time) = o.era
        AND CASE WHEN s.error IS NOT NULL THEN o.result = md5(to_json(s.error)::text)
            -- The results of a run are not in its row. wrong_results.sql checks them.
            ELSE s.kind = 'run' OR o.result IS NOT DISTINCT FROM s.result END)
UNION
SELECT job, name, 'has changed' FROM seen GROUP BY job, name, era HAVING count(DISTINCT coalesce(result, '')) > 1
