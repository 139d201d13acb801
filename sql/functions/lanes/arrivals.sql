-- Telling claims that a limited lane has a new ready job.
--
-- Claims find such lanes only through the directory, whose rows a user's transaction must not lock.
-- So whatever makes a job with a negative lane ready, or makes it due sooner, appends an arrival in
-- the same transaction. A trigger would spare its callers that, but adding one to queuety.job would
-- make an upgrade wait for every open dispatch.

CREATE OR REPLACE FUNCTION queuety.note_arrival(job queuety.job) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.arrival
    SELECT job.lane, queuety.step_lane(queuety.handler_lane(job.handler), queuety.has_steps(job.options)),
        job.available_at, job.id, clock_timestamp(), job.priority, job.queue
    WHERE job.lane < 0 AND job.waiting_for = 0;
END $$;

-- The same for jobs that have just been written. One arrival serves all the jobs of a lane. A job that
-- was lost in a crash gets its turn back.
CREATE OR REPLACE FUNCTION queuety.note_arrivals(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.arrival
    SELECT j.lane,
        queuety.step_lane(queuety.handler_lane(min(j.handler COLLATE "C")), bool_or(queuety.has_steps(j.options))),
        min(j.available_at), min(j.id), clock_timestamp(), j.priority, j.queue, bool_or(j.losses > 0)
    FROM queuety.job j WHERE j.id = ANY (job_ids) AND j.lane < 0 AND j.claim IS NULL AND j.waiting_for + 0 = 0
    GROUP BY j.lane, j.priority, j.queue ORDER BY min(j.id);
END $$;
