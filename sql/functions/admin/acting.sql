-- Applying an action.

-- The caller has locked the jobs, and has found no obstacle. Returns those that the action has changed.
CREATE OR REPLACE FUNCTION queuety.apply_action(action text, job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF action = 'retry' THEN  -- it keeps its own record, and a twin may yet stop it
        PERFORM queuety.retry_each(job_ids);
        RETURN ARRAY(SELECT j.id FROM queuety.job j WHERE j.id = ANY (job_ids));
    END IF;
    CASE action
        WHEN 'cancel' THEN PERFORM queuety.cancel_with_descendants(job_ids);
        WHEN 'run_now' THEN PERFORM queuety.make_due(job_ids);
        WHEN 'skip' THEN PERFORM queuety.skip_locked(job_ids);
        WHEN 'discard' THEN PERFORM queuety.discard_locked(job_ids);
    END CASE;
    PERFORM queuety.record_action(action, job_ids);
    RETURN job_ids;
END $$;

-- Returns why the action does not apply, or NULL if it is done.
CREATE OR REPLACE FUNCTION queuety.act_on_job(action text, job_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    reason text;
BEGIN
    IF NOT queuety.lock_if_status(job_id, queuety.statuses_for(action)) THEN
        RETURN 'its status does not allow it';
    END IF;
    SELECT o.reason INTO reason FROM queuety.obstacles_to(action, ARRAY[job_id], queuety.statuses_for(action)) o;
    IF reason IS NULL THEN
        PERFORM queuety.apply_action(action, ARRAY[job_id]);
    ELSE
        -- Claims skip the job while we hold its lock, and nothing else would wake them.
        PERFORM queuety.announce_jobs(ARRAY[job_id]);
    END IF;
    RETURN reason;
END $$;
