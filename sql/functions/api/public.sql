-- The public functions. Their names are unqualified: they go in the API schema.

CREATE OR REPLACE FUNCTION queuety_dispatch(
    handler text, payload jsonb = '{}',
    queue text = NULL, priority int = NULL, delay interval = NULL, run_at timestamptz = NULL,
    max_attempts int = NULL, backoff text = NULL, timeout interval = NULL,
    is_unique boolean = NULL, unique_key text = NULL, after bigint[] = NULL,
    rate_limit int = NULL, rate_window interval = NULL, rate_key text = NULL,
    concurrency_group text = NULL, concurrency_limit int = NULL, cost_units int = NULL,
    replace boolean = NULL, options jsonb = NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    IF num_nonnulls(queue, priority, delay, run_at, max_attempts, backoff, timeout, is_unique,
        unique_key, after, rate_limit, rate_window, rate_key, concurrency_group, concurrency_limit,
        cost_units, replace, options) = 0
    THEN
        RETURN coalesce(
            queuety.enqueue_bare(handler, coalesce(payload, '{}')), queuety.enqueue(handler, payload, NULL));
    ELSIF jsonb_typeof(coalesce(options, '{}')) = 'object' THEN
        options := coalesce(options, '{}') || jsonb_strip_nulls(jsonb_build_object(
            'queue', queue, 'priority', priority, 'delay', extract(epoch FROM delay), 'run_at', run_at,
            'max_attempts', max_attempts, 'backoff', backoff, 'timeout', extract(epoch FROM timeout),
            'is_unique', is_unique, 'unique_key', unique_key, 'after', after,
            'rate_limit', rate_limit, 'rate_window', extract(epoch FROM rate_window),
            'rate_key', rate_key, 'concurrency_group', concurrency_group,
            'concurrency_limit', concurrency_limit, 'cost_units', cost_units, 'replace', replace));
    END IF;
    RETURN queuety.enqueue(handler, payload, options);
END $$;

CREATE OR REPLACE FUNCTION queuety_dispatch_many(jobs jsonb) RETURNS bigint[]
LANGUAGE sql AS $$ SELECT queuety.dispatch_many(jobs) $$;

CREATE OR REPLACE FUNCTION queuety_chain(jobs jsonb, queue text = NULL, catch text = NULL) RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.chain(jobs, queue, catch) $$;

CREATE OR REPLACE FUNCTION queuety_create_batch(
    jobs jsonb, callbacks jsonb = '{}', allow_failures boolean = false, name text = NULL
) RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.create_batch(jobs, callbacks, allow_failures, name) $$;

CREATE OR REPLACE FUNCTION queuety_signal(id bigint, name text, value jsonb = 'null') RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.signal(id, name, value) $$;

CREATE OR REPLACE FUNCTION queuety_parent_results(job_id bigint, cursor jsonb = NULL) RETURNS json
LANGUAGE sql STABLE AS $$ SELECT queuety.parent_results(job_id, cursor) $$;

CREATE OR REPLACE FUNCTION queuety_batch_results(batch_id bigint, cursor jsonb = NULL) RETURNS json
LANGUAGE sql STABLE AS $$ SELECT queuety.batch_results(batch_id, cursor) $$;

CREATE OR REPLACE FUNCTION queuety_cancel_batch(id bigint) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.cancel_batch(id) $$;

CREATE OR REPLACE FUNCTION queuety_retry(id bigint) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.retry(id) $$;

CREATE OR REPLACE FUNCTION queuety_retry_from_step(id bigint, step text) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.retry_from_step(id, step) $$;

CREATE OR REPLACE FUNCTION queuety_cancel(id bigint) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.cancel(id) $$;

CREATE OR REPLACE FUNCTION queuety_run_now(id bigint) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.run_now(id) $$;

CREATE OR REPLACE FUNCTION queuety_set_payload(id bigint, payload jsonb) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.set_payload(id, payload) $$;

CREATE OR REPLACE FUNCTION queuety_rerun(id bigint) RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.rerun(id) $$;

CREATE OR REPLACE FUNCTION queuety_skip(id bigint) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.skip(id) $$;

CREATE OR REPLACE FUNCTION queuety_discard(id bigint) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.discard(id) $$;

CREATE OR REPLACE FUNCTION queuety_find_jobs(filter jsonb = '{}', before_id bigint = NULL, most int = 50)
RETURNS jsonb
LANGUAGE sql AS $$ SELECT queuety.find_jobs(filter, before_id, most) $$;

CREATE OR REPLACE FUNCTION queuety_retry_buried(queue text = NULL) RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.retry_buried(queue) $$;

CREATE OR REPLACE FUNCTION queuety_recover() RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.recover() $$;

CREATE OR REPLACE FUNCTION queuety_purge(older_than interval, status text = NULL, queue text = NULL)
RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.purge(older_than, status, queue) $$;

CREATE OR REPLACE FUNCTION queuety_pause(queue text) RETURNS void
LANGUAGE sql AS $$ SELECT queuety.pause(queue) $$;

CREATE OR REPLACE FUNCTION queuety_resume(queue text) RETURNS void
LANGUAGE sql AS $$ SELECT queuety.resume(queue) $$;

CREATE OR REPLACE FUNCTION queuety_set_budget(units int, queue text = NULL, concurrency_group text = NULL)
RETURNS void
LANGUAGE sql AS $$ SELECT queuety.set_budget(units, queue, concurrency_group) $$;

CREATE OR REPLACE FUNCTION queuety_set_concurrency_limit(concurrency_limit int, concurrency_group text)
RETURNS void
LANGUAGE sql AS $$ SELECT queuety.set_concurrency_limit(concurrency_limit, concurrency_group) $$;

CREATE OR REPLACE FUNCTION queuety_set_rate_limit(
    rate_limit int, rate_window interval = NULL, rate_key text = NULL, handler text = NULL
) RETURNS void
LANGUAGE sql AS $$ SELECT queuety.set_rate_limit(rate_limit, rate_window, rate_key, handler) $$;

CREATE OR REPLACE FUNCTION queuety_add_schedule(
    name text, job jsonb, cron text = NULL, every interval = NULL, timezone text = 'UTC',
    overlap text = 'allow'
) RETURNS void
LANGUAGE sql AS $$ SELECT queuety.add_schedule(name, job, cron, every, timezone, overlap) $$;

CREATE OR REPLACE FUNCTION queuety_remove_schedule(name text) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.remove_schedule(name) $$;

CREATE OR REPLACE FUNCTION queuety_run_schedule(name text) RETURNS bigint
LANGUAGE sql AS $$ SELECT queuety.run_schedule(name) $$;

CREATE OR REPLACE FUNCTION queuety_pause_schedule(name text) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.pause_schedule(name) $$;

CREATE OR REPLACE FUNCTION queuety_resume_schedule(name text) RETURNS boolean
LANGUAGE sql AS $$ SELECT queuety.resume_schedule(name) $$;
