-- How each handler has fared lately. `failed` counts attempts; times are of completed jobs, in
-- seconds, and a job's wait runs from its due time to its last claim.
CREATE OR REPLACE FUNCTION queuety.handler_metrics(span interval, queue_name text = NULL)
RETURNS jsonb
LANGUAGE sql STABLE SET work_mem = '64MB' SET jit = off AS $$
    WITH done AS (
        SELECT h.handler, count(*) AS completed,
            avg(run) AS run_mean, percentile_disc(0.95) WITHIN GROUP (ORDER BY run) AS run_p95,
            avg(wait) AS wait_mean, percentile_disc(0.95) WITHIN GROUP (ORDER BY wait) AS wait_p95
        FROM queuety.history h, LATERAL (
            SELECT h.run_microseconds / 1e6::float8,
                date_part('epoch', h.started_at - greatest(h.available_at, h.created_at))
        ) seconds (run, wait)
        WHERE h.status <> 'buried' AND h.finished_at > now() - span  -- to use history_by_age
            AND h.status = 'completed' AND h.queue = coalesce(queue_name, h.queue)
            AND h.claim IS NOT NULL  -- a skipped job has none, and is no success of its handler
        GROUP BY h.handler
    ), faulty AS (
        SELECT v.handler, count(*) AS failed,
            count(DISTINCT v.id) FILTER (WHERE v.status = 'buried') AS buried
        FROM queuety.failure f JOIN queuety.jobs v ON v.id = f.job_id
        WHERE f.failed_at > now() - span AND v.queue = coalesce(queue_name, v.queue)
        GROUP BY v.handler
    )
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'handler', handler, 'completed', coalesce(completed, 0), 'failed', coalesce(failed, 0),
        'buried', coalesce(buried, 0),
        'error_rate', coalesce(failed::float8 / (failed + coalesce(completed, 0)), 0),
        'run_mean', run_mean, 'run_p95', run_p95, 'wait_mean', wait_mean, 'wait_p95', wait_p95
    ) ORDER BY handler), '[]')
    FROM done FULL JOIN faulty USING (handler)
$$;
