-- Which buttons a job's page has.

-- The actions that would apply to the job now, each with the descendants that it would cancel too, counted up to
-- most_descendants. The page adds the actions that follow from what it shows.
CREATE OR REPLACE FUNCTION queuety.dashboard_actions(job_id bigint, most_descendants int) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(action, CASE WHEN action IN ('cancel', 'discard')
            THEN cardinality(queuety.all_descendants(ARRAY[job_id], action = 'discard', most_descendants)) ELSE 0 END), '{}')
        FROM unnest('{retry, run_now, skip, discard, cancel}'::text[]) action,
            queuety.obstacles_to(action, ARRAY[job_id], queuety.statuses_for(action)) o
        WHERE o.reason IS NULL);
END $$;
