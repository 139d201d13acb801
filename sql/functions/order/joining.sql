-- Putting jobs at the back of their order keys' lines.

-- The arrays are parallel, and in order of dispatch. The caller has inserted the jobs, and has counted
-- the line as one of each job's waiting_for.
CREATE OR REPLACE FUNCTION queuety.join_lines(job_ids bigint[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.job j SET waiting_for = j.waiting_for - 1 WHERE j.id = ANY (job_ids);
    PERFORM queuety.note_arrivals(job_ids);
END $$;
