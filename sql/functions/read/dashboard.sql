-- What the dashboard shows of the jobs that a page names.

-- A summary of each of these jobs, newest first. Payloads are left out, since they may be large.
CREATE OR REPLACE FUNCTION queuety.dashboard_jobs(job_ids bigint[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(jsonb_agg(line ORDER BY line.id DESC), '[]') FROM unnest(job_ids) job_id,
    LATERAL (
        SELECT v.id, v.queue, v.handler, v.status, v.attempts, v.max_attempts, v.available_at,
            v.created_at, v.started_at, v.finished_at, left(v.last_error, 200) AS last_error,
            queuety.is_shown_suspended(v.id) AS is_suspended
        FROM queuety.jobs v WHERE v.id = job_id LIMIT 1) line
$$;
