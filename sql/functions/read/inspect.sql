-- All that is known of one job, with the reasons why it waits.

-- A run-time limit is in nobody's code, so people are told where it comes from.
CREATE OR REPLACE FUNCTION queuety.is_set_at_run_time(limit_kind text, limit_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM queuety.limit_override o WHERE o.kind = limit_kind AND o.name = limit_name)
$$;

CREATE OR REPLACE FUNCTION queuety.refusal_in_words(refusal queuety.refusal) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE refusal.reason
        WHEN 'rate window' THEN format('rate window of %s is full until %s',
            refusal.name, date_trunc('second', refusal.until))
        WHEN 'reserved' THEN format('the room at its limit is kept for job %s', refusal.name)
        WHEN 'group full' THEN format('group full: %s is at its concurrency limit', refusal.name)
        WHEN 'group budget' THEN format('budget of group %s has no room for it', refusal.name)
        WHEN 'queue budget' THEN format('budget of queue %s has no room for it', refusal.name) END
    || CASE WHEN queuety.is_set_at_run_time(
        CASE refusal.reason WHEN 'rate window' THEN 'window' WHEN 'group full' THEN 'group' END, refusal.name)
        THEN ' (the limit was set at run time)' ELSE '' END
$$;

-- Why a pending job is not running. Empty if it only waits for its turn, or is not pending.
CREATE OR REPLACE FUNCTION queuety.why_waiting(job_id bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
    settings jsonb;
BEGIN
    SELECT * INTO job FROM queuety.job j WHERE j.id = job_id AND j.claim IS NULL;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    settings := queuety.settings_of(job);
    RETURN array_remove(
        CASE WHEN queuety.is_shown_suspended(job.id) THEN queuety.waits_in_words(job)
            WHEN job.available_at > clock_timestamp()
            THEN ARRAY[format('not due until %s', date_trunc('second', job.available_at))] END
        || ARRAY[CASE WHEN queuety.is_past_deadline(job.options) THEN 'it has expired, and a worker will cancel it' END]
        || ARRAY(
            SELECT format('parent %s is %s', d.parent_id, parent.status)
            FROM queuety.dependency d,
                LATERAL (SELECT v.status FROM queuety.jobs v WHERE v.id = d.parent_id LIMIT 1) parent
            WHERE d.child_id = job.id AND d.state <> 'met' AND parent.status <> 'completed'
            ORDER BY parent.status, d.parent_id LIMIT 20)
        || CASE WHEN job.options ? 'order_key' THEN queuety.line_in_words(job.id, job.options ->> 'order_key') END
        || ARRAY(
            SELECT queuety.cycle_in_words(queuety.find_cycle(job.id, clock_timestamp() + '2 s'))
            WHERE job.waiting_for > 0 AND EXISTS (SELECT FROM queuety.cycle_suspects()))
        || ARRAY(
            SELECT format('another job holds the lock %s', w.key)
            FROM queuety.lock_waiter w WHERE w.job_id = job.id)
        || ARRAY[
            queuety.refusal_in_words(queuety.why_limited(job)),
            CASE WHEN queuety.is_paused(job.queue) THEN format('queue paused: %s', job.queue) END,
            CASE WHEN NOT queuety.is_served(job.queue)
                    THEN format('no live worker serves queue %s', job.queue)
                WHEN NOT queuety.is_served(job.queue, job.handler)
                    THEN format('no live worker of queue %s has handler %s', job.queue, job.handler)
                WHEN queuety.has_steps(job.options) AND NOT queuety.is_served_with_steps(job.queue, job.handler)
                    THEN format('it has steps, and no live worker of queue %s with handler %s supports steps',
                        job.queue, job.handler) END],
        NULL);
END $$;

-- All that is known of one job.
CREATE OR REPLACE FUNCTION queuety.inspect(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT queuety.readable(to_json(v))::jsonb || jsonb_strip_nulls(jsonb_build_object(
        'result_loss', (SELECT m.reason FROM queuety.missing_result m WHERE m.job_id = v.id LIMIT 1),
        'expires_at', own.options -> 'expires_at',
        'order_key', ordered.key,
        'job_in_front', CASE WHEN ordered.key IS NOT NULL AND v.status = 'pending'
            THEN queuety.job_in_front(v.id, ordered.key) END,
        'holds_line', (SELECT true FROM queuety.held_line h WHERE h.job_id = v.id)
    )) || queuety.readable(queuety.inspect_steps(v.id, own.options)::json)::jsonb || jsonb_build_object(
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
