-- Keeping a flood of ordered jobs from holding up other keys.
--
-- Placing a million jobs takes minutes. So bulk dispatches and retries are changes of their own kind,
-- 'backlog', and an ordinary 'join' may be applied before them. Two rules keep that safe:
--   A job never passes a job of its own key. queuety.backlog_key tells which keys have a backlog.
--   A job that waits for a parent passes nothing. It could otherwise get a place ahead of a job that
--   its parent comes to wait for in another line, which would be a cycle.
-- A job that may not pass is moved to the backlog, and so are the later jobs of its key.

-- Notes that these jobs are in the backlog. For a retried job, `numbers` has that of its change.
CREATE OR REPLACE FUNCTION queuety.note_backlog(numbers bigint[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.backlog_key (key, number)
    SELECT job.key COLLATE "C", max(job.number) FROM unnest(numbers, keys) job (number, key) GROUP BY 1;
END $$;

-- Takes joins that come after the first change left in the backlog, whose number is `front`. Returns the
-- jobs that may pass, as one change, and moves the others to the backlog.
CREATE OR REPLACE FUNCTION queuety.pass_backlog(joins queuety.line_change[], front bigint)
RETURNS queuety.line_change
LANGUAGE plpgsql AS $$
DECLARE
    passing queuety.line_change;
    waiting queuety.line_change;
BEGIN
    -- With a plain `number >= front`, the planner may read the whole backlog by number for each job. Only
    -- the index on both columns can serve the comparison of rows.
    SELECT array_agg(job.id) FILTER (WHERE NOT job.waits), array_agg(job.key) FILTER (WHERE NOT job.waits),
        array_agg(job.id) FILTER (WHERE job.waits), array_agg(job.key) FILTER (WHERE job.waits)
    INTO passing.job_ids, passing.keys, waiting.job_ids, waiting.keys FROM (
        SELECT listed.id, listed.key, bool_or(coalesce(
            (SELECT true FROM queuety.backlog_key b
             WHERE b.key = listed.key AND (b.key, b.number) >= (listed.key, front) LIMIT 1),
            (SELECT j.waiting_for > 1 FROM queuety.job j WHERE j.id = listed.id), false
        )) OVER (PARTITION BY listed.key ORDER BY listed.id) AS waits
        FROM unnest(joins) c, unnest(c.job_ids, c.keys) listed (id, key) ORDER BY listed.id) job;
    IF waiting.job_ids IS NOT NULL THEN
        PERFORM queuety.append_joins('backlog', waiting.job_ids, waiting.keys);
    END IF;
    passing.number := front;
    RETURN passing;
END $$;

-- Deletes the notes of jobs that have left the backlog. Returns whether it should go on soon.
CREATE OR REPLACE FUNCTION queuety.delete_backlog_keys(most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    deleted bigint;
BEGIN
    DELETE FROM queuety.backlog_key b WHERE b.ctid = ANY (ARRAY(
        SELECT free.ctid FROM queuety.backlog_key free WHERE free.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.backlog_key old WHERE old.number < (
                SELECT coalesce(min(c.number), 9223372036854775807) FROM queuety.line_change c WHERE c.kind = 'backlog')
            ORDER BY old.number LIMIT most))
        FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN deleted = most;
END $$;
