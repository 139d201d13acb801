-- Why a job is not getting on, in words for an operator.

-- A run-time limit is in nobody's code, so people are told where it comes from.
CREATE OR REPLACE FUNCTION queuety.is_set_at_run_time(limit_kind text, limit_name text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM queuety.limit_override o WHERE o.kind = limit_kind AND o.name = limit_name)
$$;

-- Such as "5 of 5 running", for the limit that has refused this job.
CREATE OR REPLACE FUNCTION queuety.usage_in_words(job queuety.job, reason text) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE
        WHEN reason = 'group full' THEN format('%s of %s running',
            (SELECT count(*) FROM queuety.running_in_group(l.group_name, NULL)), l.group_limit)
        WHEN reason = 'rate window' THEN format('%s of %s used in %s s%s',
            coalesce((SELECT w.used FROM queuety.window_usage(l.window_key, l.span, clock_timestamp()) w), 0),
            l.rate_limit, trim_scale(extract(epoch FROM l.span)), ' and ' || nullif(queuety.rate_cost_in(settings), 1) || ' needed')
        ELSE (
            SELECT format('%s of %s units in use and %s needed', queuety.units_in_use(b), b.units, queuety.cost_in(settings))
            FROM queuety.budget b
            WHERE b.kind || ' budget' = reason AND b.name = CASE b.kind WHEN 'group' THEN l.group_name ELSE job.queue END) END
    FROM queuety.settings_of(job) settings, queuety.limits_of(job.handler, settings) l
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
$$;

-- The first limit that holds a pending job back, or NULL if none does.
CREATE OR REPLACE FUNCTION queuety.limit_in_words(job queuety.job) RETURNS text
LANGUAGE sql AS $$
    SELECT queuety.refusal_in_words(refusal) || coalesce(', with ' || queuety.usage_in_words(job, refusal.reason), '')
        || CASE WHEN queuety.is_set_at_run_time(
            CASE refusal.reason WHEN 'rate window' THEN 'window' WHEN 'group full' THEN 'group' END, refusal.name)
        THEN ' (the limit was set at run time)' ELSE '' END
    FROM queuety.why_limited(job) refusal WHERE refusal.reason IS NOT NULL
$$;

-- The first 20 parents that a job waits for, buried ones first, and how many more there are.
CREATE OR REPLACE FUNCTION queuety.parents_in_words(job_id bigint) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT array_agg(format('parent %s is %s', shown.id, shown.status) ORDER BY shown.status, shown.id)
        || CASE WHEN max(shown.total) > count(*) THEN format('and it waits for %s more', max(shown.total) - count(*)) END
    FROM (
        SELECT d.parent_id AS id, parent.status, count(*) OVER () AS total
        FROM queuety.dependency d, LATERAL (SELECT v.status FROM queuety.jobs v WHERE v.id = d.parent_id LIMIT 1) parent
        WHERE d.child_id = job_id AND d.state <> 'met' AND parent.status <> 'completed'
        ORDER BY parent.status, d.parent_id LIMIT 20) shown
$$;

-- The worker that has claimed this job: {"id", "name", "seen_at", "is_silent"}. NULL unless it is processing.
CREATE OR REPLACE FUNCTION queuety.describe_worker(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object('id', w.id, 'name', w.name, 'seen_at', w.seen_at,
        'is_silent', w.is_lost OR w.seen_at + w.stale_timeout <= clock_timestamp())
    FROM queuety.worker w WHERE w.id = (SELECT j.worker_id FROM queuety.job j WHERE j.id = job_id)
$$;

-- What is amiss with a processing job. Empty if it simply runs.
CREATE OR REPLACE FUNCTION queuety.running_in_words(job queuety.job) RETURNS text[]
LANGUAGE sql AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN (worker -> 'is_silent')::boolean THEN format(
            'its worker %s has been silent since %s; any live worker will take the job back, as will `recover`',
            worker ->> 'name', date_trunc('second', (worker ->> 'seen_at')::timestamptz)) END,
        CASE job.verdict WHEN 'cancelled' THEN 'it was cancelled, and its handler has yet to stop'
            WHEN 'overdue' THEN 'it has timed out, and its handler has yet to stop' END], NULL)
    FROM queuety.describe_worker(job.id) worker
$$;

-- Why an unfinished job is not getting on. Empty if it only waits for its turn, simply runs, or has ended.
CREATE OR REPLACE FUNCTION queuety.why_waiting(job_id bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
BEGIN
    SELECT * INTO job FROM queuety.job j WHERE j.id = job_id;
    IF NOT FOUND THEN
        RETURN '{}';
    ELSIF job.claim IS NOT NULL THEN
        RETURN queuety.running_in_words(job);
    END IF;
    RETURN array_remove(
        CASE WHEN queuety.is_shown_suspended(job.id) THEN queuety.waits_in_words(job)
            WHEN job.available_at > clock_timestamp()
            THEN ARRAY[format('not due until %s', date_trunc('second', job.available_at))] END
        || ARRAY[CASE WHEN queuety.is_past_deadline(job.options) THEN 'it has expired, and a worker will cancel it' END]
        || queuety.parents_in_words(job.id)
        || CASE WHEN job.options ? 'order_key' THEN queuety.line_in_words(job.id, job.options ->> 'order_key') END
        || ARRAY(
            SELECT queuety.cycle_in_words(queuety.find_cycle(job.id, clock_timestamp() + '2 s'))
            WHERE job.waiting_for > 0 AND EXISTS (SELECT FROM queuety.cycle_suspects()))
        || ARRAY(
            SELECT format('another job holds the lock %s', w.key)
            FROM queuety.lock_waiter w WHERE w.job_id = job.id)
        || ARRAY[
            queuety.limit_in_words(job),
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
