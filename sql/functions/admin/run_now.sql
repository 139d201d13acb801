-- Making a delayed or backing-off job due. Its deadline stays, and so does all else that holds it back.

-- The caller has locked the jobs.
CREATE OR REPLACE FUNCTION queuety.make_due(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    UPDATE queuety.job j SET available_at = at WHERE j.id = ANY (job_ids);
    PERFORM queuety.note_arrivals(job_ids);
    PERFORM queuety.announce_jobs(job_ids);
END $$;

CREATE OR REPLACE FUNCTION queuety.run_now(id bigint) RETURNS boolean
LANGUAGE sql AS $$
    SELECT queuety.act_on_job('run_now', id) IS NULL
$$;
