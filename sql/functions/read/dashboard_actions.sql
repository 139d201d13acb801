-- Which buttons a job's page has.

-- The actions that would apply to the job now. The page adds those that follow from what it shows.
CREATE OR REPLACE FUNCTION queuety.dashboard_actions(job_id bigint) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT action FROM unnest('{retry, run_now, skip, discard, cancel}'::text[]) action,
            queuety.obstacles_to(action, ARRAY[job_id], queuety.statuses_for(action)) o
        WHERE o.reason IS NULL));
END $$;
