-- A job's steps and signals, for `inspect`. A job may have 100,000 steps, each with as many children or with a
-- value of 1 MiB, so every list here is cut short, and says how long it really is.

CREATE OR REPLACE FUNCTION queuety.most_waits_shown() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 20
$$;

-- The runs that are shown share this number.
CREATE OR REPLACE FUNCTION queuety.most_children_counted() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 10000
$$;

-- {KEY: the value} if it is short, and else {KEY_start: the start of its text, KEY_bytes}. `json_text` is NULL
-- for a value that was too large to read.
CREATE OR REPLACE FUNCTION queuety.value_in_brief(key text, json_text text, bytes int) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN bytes <= 300 THEN jsonb_build_object(key, json_text::jsonb)
        ELSE jsonb_build_object(key || '_start', coalesce(left(json_text, 200), ''), key || '_bytes', bytes) END
$$;

-- For ordering children: the most in need come first.
CREATE OR REPLACE FUNCTION queuety.need_of_attention(status text) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_position('{buried, cancelled, purged, processing, pending, completed}', status)
$$;

-- {"total", "counts", "jobs"}. It counts the run's first `most` children by status, and the one that workers last
-- saw unended. "jobs" has the 20 of those that most need attention, in the run's order.
CREATE OR REPLACE FUNCTION queuety.summarise_children(parent_id bigint, run_name text, most int) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH run AS MATERIALIZED (
        SELECT r.children, r.last_unended FROM queuety.run r WHERE (r.job_id, r.name) = (parent_id, run_name)
    ), child AS MATERIALIZED (
        SELECT c.position, c.child_id AS id, job.handler, CASE WHEN c.result_bytes IS NOT NULL THEN 'completed'
            WHEN c.child_id IS NULL THEN 'pending'  -- to be dispatched anew
            ELSE coalesce(job.status, 'purged') END AS status
        FROM run, LATERAL (VALUES (1, most), (greatest(run.last_unended, most + 1), run.last_unended)) span (first, last),
            LATERAL (
                SELECT own.position, own.child_id, own.result_bytes FROM queuety.child own
                WHERE (own.job_id, own.name) = (parent_id, run_name) AND own.position BETWEEN span.first AND span.last
                OFFSET 0) c
            LEFT JOIN LATERAL (SELECT v.handler, v.status FROM queuety.jobs v WHERE v.id = c.child_id LIMIT 1) job ON true
    )
    SELECT jsonb_build_object(
        'total', coalesce((SELECT run.children FROM run), 0),
        'counts', (
            SELECT coalesce(jsonb_object_agg(c.status, c.count), '{}')
            FROM (SELECT status, count(*) FROM child GROUP BY status) c),
        'jobs', ARRAY(
            SELECT to_jsonb(shown) FROM (
                SELECT * FROM child c WHERE c.id IS NOT NULL
                ORDER BY queuety.need_of_attention(c.status), c.position LIMIT 20) shown
            ORDER BY shown.position))
$$;

-- The last 200 steps in order, and before them any that the job is suspended on. A step's "state" is one of these:
--   finished, failed  It has an outcome.
--   waiting           The job is suspended on it.
--   ready             It will end once the job runs.
--   unfinished        Any other wait, such as one of a job that was cancelled, or one that a deploy has dropped.
CREATE OR REPLACE FUNCTION queuety.list_steps(job_id bigint) RETURNS jsonb[]
LANGUAGE sql STABLE AS $$
    WITH shown (name) AS MATERIALIZED (
        (SELECT s.name FROM queuety.step s WHERE s.job_id = list_steps.job_id AND s.number > 0  -- for step_in_order
         ORDER BY s.number DESC LIMIT 200)
        UNION
        SELECT s.name FROM queuety.awaited_steps(job_id, queuety.most_waits_shown()) s
    ), job AS MATERIALIZED (
        SELECT CASE WHEN j.claim IS NULL THEN j.options -> 'waits' END AS waits FROM queuety.job j WHERE j.id = job_id
    ), share (children) AS MATERIALIZED (
        SELECT (queuety.most_children_counted() / greatest(count(*), 1))::int FROM shown WHERE (
            SELECT true FROM queuety.run r WHERE (r.job_id, r.name) = (list_steps.job_id, shown.name))
    )
    SELECT ARRAY(
        SELECT jsonb_build_object(
            'number', s.number, 'name', s.name, 'kind', s.kind, 'started_at', s.started_at,
            'finished_at', s.finished_at, 'deadline', s.deadline, 'signal', s.signal,
            'error', s.error - '{failure, last_error}'::text[],  -- the child has those, and they may be long
            'state', CASE WHEN s.error IS NOT NULL THEN 'failed' WHEN s.finished_at IS NOT NULL THEN 'finished'
                ELSE coalesce((
                    SELECT CASE WHEN NOT job.waits ? s.name THEN 'unfinished'
                        WHEN queuety.wait_is_over(s, share.children) THEN 'ready'
                        WHEN job.waits ? s.name THEN 'waiting' END
                    FROM job), 'unfinished') END
        ) || queuety.value_in_brief('result', CASE WHEN s.result_bytes <= 65536 THEN s.result::text END, s.result_bytes)
          || CASE WHEN s.kind = 'run'
            THEN jsonb_build_object('children', queuety.summarise_children(s.job_id, s.name, share.children))
            ELSE '{}' END
        FROM share, queuety.step s
        WHERE s.job_id = list_steps.job_id AND s.name = ANY (ARRAY(SELECT shown.name FROM shown))
        ORDER BY s.number, s.name)
$$;

-- The keys that steps add to `inspect`. A job can be signalled before it has any step.
CREATE OR REPLACE FUNCTION queuety.inspect_steps(job_id bigint, options jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_build_object(
        'is_suspended', queuety.is_shown_suspended(job_id),
        'steps', CASE WHEN queuety.has_steps(options) THEN queuety.list_steps(job_id) ELSE '{}' END,
        'step_count', queuety.next_step_number(job_id) - 1,
        'signals', ARRAY(
            SELECT jsonb_build_object('name', s.name, 'sent_at', s.sent_at)
                || queuety.value_in_brief('value', s.json_text, octet_length(s.json_text))
            FROM (
                SELECT own.name, own.sent_at, own.value::text AS json_text FROM queuety.signal own
                WHERE own.job_id = inspect_steps.job_id AND own.number > 0  -- for signal_by_job
                ORDER BY own.number LIMIT 10) s),
        'signal_count', (SELECT count(*) FROM queuety.signal s WHERE s.job_id = inspect_steps.job_id)
    ) || CASE WHEN options ? 'parent_id' THEN jsonb_build_object('run_by', jsonb_build_object(
        'job_id', options -> 'parent_id',
        'step', (SELECT c.name FROM queuety.child c WHERE c.child_id = inspect_steps.job_id LIMIT 1))) ELSE '{}' END
$$;
