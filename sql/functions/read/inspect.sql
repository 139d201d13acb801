-- All that is known of one job.

-- The last 50 actions on a job, oldest first. A long payload that one has replaced comes as its start and its size.
-- To measure one means to read it, so after 16 MB of them, older ones get only the size that they take on disk.
CREATE OR REPLACE FUNCTION queuety.list_actions(job_id bigint) RETURNS jsonb[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    allowance bigint := 16000000;
    action queuety.action;
    json_text text;
    listed jsonb[] := '{}';
BEGIN
    FOR action IN
        SELECT * FROM queuety.action a WHERE a.job_id = list_actions.job_id ORDER BY a.number DESC LIMIT 50
    LOOP
        json_text := CASE WHEN allowance > 0 OR NOT queuety.is_large(action.old_payload) THEN action.old_payload::text END;
        allowance := allowance - coalesce(octet_length(json_text), 0);
        listed := (jsonb_strip_nulls(jsonb_build_object(
            'action', action.action, 'acted_at', action.acted_at, 'actor', action.actor, 'new_job_id', action.new_job_id)
        ) || CASE WHEN action.old_payload IS NULL THEN '{}'
            WHEN octet_length(json_text) <= 2000 THEN jsonb_build_object('old_payload', action.old_payload)
            ELSE jsonb_build_object('old_payload_start', coalesce(queuety.text_start(json_text, 200), ''),
                'old_payload_bytes', coalesce(octet_length(json_text), pg_column_size(action.old_payload))) END
        ) || listed;
    END LOOP;
    RETURN listed;
END $$;

-- The keys of `inspect` that tell an operator how a job is set up, what holds it back, and what was done to it.
CREATE OR REPLACE FUNCTION queuety.inspect_handling(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'options', coalesce(job.options, '{}') - '{has_steps, waits, retried, snoozes}'::text[],  -- our own notes
        'group', in_force.settings -> 'concurrency_group',
        'rate_key', in_force.settings -> 'rate_key',
        'schedule', job.options -> 'schedule',
        'is_batch_cancelled', queuety.is_in_cancelled_batch(job.id),
        'state', CASE WHEN job.status = 'pending' THEN queuety.pending_state(
            job.options, job.waiting_for, job.available_at, job.options ? 'order_key' AND blocker IS NULL) END,
        'blocker', blocker,
        'worker', queuety.describe_worker(job_id),
        'actions', queuety.list_actions(job_id),
        'action_count', (SELECT count(*) FROM queuety.action a WHERE a.job_id = inspect_handling.job_id))
    FROM (SELECT * FROM queuety.searchable_jobs() own WHERE own.id = job_id LIMIT 1) job,
        LATERAL (SELECT queuety.merge_settings(
            (SELECT h.settings FROM queuety.handler h WHERE h.name = job.handler), job.options)) in_force (settings),
        queuety.describe_blocker(job_id) blocker
$$;

CREATE OR REPLACE FUNCTION queuety.inspect(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT queuety.readable(to_json(v))::jsonb || jsonb_strip_nulls(jsonb_build_object(
        'result_loss', (SELECT m.reason FROM queuety.missing_result m WHERE m.job_id = v.id LIMIT 1),
        'expires_at', own.options -> 'expires_at',
        'order_key', ordered.key,
        'job_in_front', CASE WHEN ordered.key IS NOT NULL AND v.status = 'pending'
            THEN queuety.job_in_front(v.id, ordered.key) END,
        'cancelled_with', CASE WHEN v.status = 'cancelled' THEN queuety.cancelled_with(v.id) END,
        'holds_line', (SELECT true FROM queuety.held_line h WHERE h.job_id = v.id)
    )) || queuety.readable((
        queuety.inspect_steps(v.id, own.options) || queuety.inspect_handling(v.id))::json
    )::jsonb || jsonb_build_object(
        'snoozes', coalesce(own.options -> 'snoozes', '0'),
        'waiting_because', queuety.why_waiting(v.id),
        'failures', ARRAY(
            SELECT to_jsonb(f) - 'job_id' FROM queuety.failure f WHERE f.job_id = v.id
            ORDER BY f.failed_at),
        'parents', ARRAY(
            SELECT d.parent_id FROM queuety.dependency d WHERE d.child_id = v.id AND d.parent_id <> v.id
            ORDER BY 1 LIMIT 100),
        'children', ARRAY(
            SELECT d.child_id FROM queuety.dependency d WHERE d.parent_id = v.id AND d.child_id <> v.id
            ORDER BY 1 LIMIT 100))
    FROM queuety.jobs v, LATERAL (SELECT coalesce(
        (SELECT j.options FROM queuety.job j WHERE j.id = v.id),
        (SELECT h.options FROM queuety.history h WHERE h.id = v.id)) OFFSET 0) own (options),
        LATERAL (SELECT own.options ->> 'order_key') ordered (key)
    WHERE v.id = inspect.job_id
$$;
