-- Choosing the jobs for an action by a filter. A client collects their ids first, so that a person can be told how many
-- there are, and then gives exactly those to act_on_jobs.

-- The statuses that both the action and the filter allow.
CREATE OR REPLACE FUNCTION queuety.statuses_to_act_on(action text, filter jsonb) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    allowed CONSTANT text[] := queuety.statuses_for(action);
    wanted CONSTANT text := filter ->> 'status';
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN allowed IS NULL
            THEN format('action must be retry, cancel, run_now, skip or discard, got %L', left(action, 60))
        WHEN wanted <> ALL (allowed) THEN format('%s applies only to %s jobs, and the filter asks for %s ones',
            replace(action, '_', ' '), array_to_string(allowed, ' and '), left(wanted, 60)) END);
    RETURN CASE WHEN wanted IS NULL THEN allowed ELSE ARRAY[wanted] END;
END $$;

-- As obstacles_to. Whoever retries by a filter does not mean the jobs of a batch that has been cancelled.
CREATE OR REPLACE FUNCTION queuety.obstacles_in_bulk(action text, job_ids bigint[], filter jsonb)
RETURNS TABLE (id bigint, reason text)
LANGUAGE plpgsql AS $$
DECLARE
    statuses CONSTANT text[] := queuety.statuses_to_act_on(action, filter);
BEGIN
    RETURN QUERY
    SELECT o.id, coalesce(o.reason, CASE WHEN action = 'retry' AND filter IS NOT NULL
        AND queuety.is_in_cancelled_batch(o.id) THEN 'its batch was cancelled' END)
    FROM queuety.obstacles_to(action, job_ids, statuses) o;
END $$;

-- A piece of the jobs that match, newest first. Returns {"ids", "left_out", "parents", "next", "searched"}.
-- "left_out" counts those that the action does not apply to, by reason. "parents" pairs each child of a run with the
-- parent that would take it along. The last two are as from find_jobs.
CREATE OR REPLACE FUNCTION queuety.select_jobs(action text, filter jsonb, before_id bigint = NULL) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    statuses CONSTANT text[] := queuety.statuses_to_act_on(action, filter);
    matched CONSTANT record := queuety.match_jobs(filter || jsonb_build_object('status', statuses), before_id, 20000);
BEGIN
    RETURN (
        WITH judged AS MATERIALIZED (SELECT * FROM queuety.obstacles_in_bulk(action, matched.ids, filter))
        SELECT jsonb_build_object(
            'ids', ARRAY(SELECT j.id FROM judged j WHERE j.reason IS NULL ORDER BY j.id DESC),
            'left_out', (
                SELECT coalesce(jsonb_object_agg(c.reason, c.count), '{}')
                FROM (SELECT j.reason, count(*) FROM judged j WHERE j.reason IS NOT NULL GROUP BY j.reason) c),
            'parents', ARRAY(
                SELECT ARRAY[j.id, c.job_id] FROM judged j, LATERAL (
                    SELECT own.job_id FROM queuety.child own WHERE own.child_id = j.id OFFSET 0) c
                WHERE action IN ('cancel', 'discard') AND j.reason IS NULL),
            'next', matched.next_before, 'searched', matched.searched));
END $$;
