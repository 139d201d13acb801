-- Steps whose function was called after their value had been stored.
SELECT job, name, c.pid, round((c.time - s.time)::numeric, 3) AS seconds_after
FROM journal.step_call c JOIN chaos.step s USING (job, name)
WHERE c.time > s.time AND chaos.era(job, name, c.time) = chaos.era(job, name, s.time)
    AND NOT chaos.was_stale(c.pid, c.time)
