-- Jobs that started after they were skipped or discarded, or with a payload that had been replaced.
SELECT r.job, r.action, a.pid FROM chaos.repair r JOIN chaos.attempt a USING (job)
WHERE r.action IN ('skip', 'discard') AND a.started > r.time AND NOT chaos.was_stale(a.pid, a.started)
UNION ALL
SELECT r.job, r.action, p.pid FROM chaos.repair r JOIN journal.payload p USING (job)
WHERE p.version < r.version AND p.started > r.time AND NOT chaos.was_stale(p.pid, p.started)
