-- Dispatching a finished job anew. The old job stays as it is.

-- What a new dispatch takes over from a job's stored options. The rest tell of how that job has fared.
CREATE OR REPLACE FUNCTION queuety.options_to_rerun(options jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_strip_nulls(jsonb_build_object('expires_in', options -> 'former_expires_in')) || (coalesce(options, '{}')
        - '{expires_at, former_expires_in, retried, snoozes, has_steps, waits, parent_id, callback_of, schedule}'::text[])
$$;

-- Returns the new job's id. As with any dispatch, an unfinished twin stands in for a unique job.
CREATE OR REPLACE FUNCTION queuety.rerun(id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    status CONSTANT text := queuety.lock_any_job(id);
    old queuety.history;
    job queuety.job;
    new_id bigint;
BEGIN
    SELECT * INTO old FROM queuety.history h WHERE h.id = id;
    PERFORM queuety.refuse(CASE
        WHEN status IS NULL THEN format('there is no job %s', id)
        WHEN status IN ('pending', 'processing') THEN format('job %s is %s; only a finished job can be rerun', id, status)
        WHEN old.options ? 'hook_for'
            THEN format('job %s is a hook of job %s, and cannot be rerun', id, old.options -> 'hook_for')
        WHEN EXISTS (SELECT FROM queuety.held_line h WHERE h.job_id = id)
            THEN format('job %s holds the line of order key %s, so a new job would wait behind it; '
                'retry, skip or discard it', id, old.options -> 'order_key') END);

    job := queuety.draft_job(old.handler,
        queuety.options_to_rerun(old.options) || jsonb_build_object('queue', old.queue, 'priority', old.priority),
        clock_timestamp());
    job.id := nextval('queuety.job_id');
    job.payload := old.payload;
    job.payload_bytes := octet_length(old.payload::text);
    job.unique_key := old.unique_key;
    IF job.unique_key IS NOT NULL THEN
        new_id := (queuety.take_unique_key(job, false)).id;
        PERFORM queuety.warn(format('job %s is unique, so its unfinished twin, job %s, stands in for its rerun', id, new_id))
        WHERE new_id IS NOT NULL;
    END IF;
    -- A batch's callback is no member of it, and needs it to read the members' results.
    IF new_id IS NULL AND old.options ? 'callback_of' THEN
        job.options := coalesce(job.options, '{}') || jsonb_build_object('callback_of', old.options -> 'callback_of');
        INSERT INTO queuety.batch_callback
        SELECT b.id, job.id FROM queuety.batch b WHERE b.id = (old.options -> 'callback_of')::bigint FOR KEY SHARE;
    END IF;
    new_id := coalesce(new_id, queuety.insert_job(job));
    -- A purge whose snapshot is too old to show the record must fail, and not leave it behind.
    UPDATE queuety.history h SET id = h.id WHERE h.id = id;
    PERFORM queuety.record_action('rerun', ARRAY[id], new_job_id => new_id);
    RETURN new_id;
END $$;
