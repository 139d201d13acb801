-- A summary of each of the jobs that a page names, newest first.
CREATE OR REPLACE FUNCTION queuety.dashboard_jobs(job_ids bigint[]) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT queuety.job_summaries(job_ids)
$$;
