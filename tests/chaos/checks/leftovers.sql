-- Steps and signals that have outlived their job. A signal that committed too late waits for its wake check.
SELECT DISTINCT job_id AS job, kind FROM (
    SELECT job_id, 'step' AS kind FROM queuety.step UNION ALL SELECT job_id, 'signal' FROM queuety.signal
) kept
WHERE NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = kept.job_id)
    AND NOT EXISTS (SELECT FROM queuety.history h WHERE h.id = kept.job_id)
    AND NOT EXISTS (SELECT FROM queuety.wake_check w WHERE w.job_id = kept.job_id)
