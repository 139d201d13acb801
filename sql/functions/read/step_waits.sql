-- What operators see of suspended jobs. It locks and changes nothing, and must be right while no worker runs.

CREATE OR REPLACE FUNCTION queuety.is_shown_suspended(job_id bigint) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM queuety.job j WHERE j.id = job_id AND j.claim IS NULL
            AND queuety.is_suspended(j.options, j.waiting_for, j.available_at, statement_timestamp()))
$$;

-- The steps that a job is suspended on, up to `most`.
CREATE OR REPLACE FUNCTION queuety.awaited_steps(job_id bigint, most int) RETURNS SETOF queuety.step
LANGUAGE sql STABLE AS $$
    SELECT s.* FROM queuety.job j, LATERAL (SELECT jsonb_array_elements_text(j.options -> 'waits') LIMIT most) named (name),
        LATERAL (SELECT * FROM queuety.step own WHERE (own.job_id, own.name) = (j.id, named.name) OFFSET 0) s
    WHERE j.id = awaited_steps.job_id AND j.claim IS NULL AND s.finished_at IS NULL
$$;

-- Whether a wait would end if its job ran now. It says no for a run that has over `most` children left to read.
CREATE OR REPLACE FUNCTION queuety.wait_is_over(step queuety.step, most int) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(step.deadline <= statement_timestamp() OR CASE step.kind
        WHEN 'receive' THEN EXISTS (SELECT FROM queuety.next_signal(step.job_id, step.signal, step.deadline))
        WHEN 'run' THEN (
            SELECT CASE WHEN r.last_unended <= most THEN NOT EXISTS (
                SELECT FROM queuety.children_at(r.job_id, r.name, 1, r.last_unended) c WHERE c.status = 'unended') END
            FROM queuety.run r WHERE (r.job_id, r.name) = (step.job_id, step.name)) END, false);
END $$;

-- The suspended jobs that the next exchanges will wake, as far as the first 500 checks show. Without them, a queue
-- that has no worker would seem to have nothing due.
CREATE OR REPLACE FUNCTION queuety.unwoken_jobs()
RETURNS TABLE (queue text, handler text, available_at timestamptz, has_more boolean)
LANGUAGE sql STABLE AS $$
    WITH checked AS MATERIALIZED (
        SELECT c.job_id, c.due_at FROM queuety.wake_check c ORDER BY least(c.tries, 1), c.due_at LIMIT 500
    )
    SELECT job.*, c.due_at, (SELECT count(*) = 500 FROM checked)
    FROM (SELECT job_id, min(due_at) AS due_at FROM checked GROUP BY job_id) c,
        LATERAL (
            SELECT j.queue, j.handler FROM queuety.job j
            WHERE j.id = c.job_id AND NOT queuety.is_past_deadline(j.options) OFFSET 0) job
    WHERE queuety.is_shown_suspended(c.job_id)
        AND EXISTS (SELECT FROM queuety.awaited_steps(c.job_id, 5) s WHERE queuety.wait_is_over(s, 10))
$$;

CREATE OR REPLACE FUNCTION queuety.is_served_with_steps(queue_name text, handler text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT EXISTS (SELECT FROM queuety.serving_workers(queue_name, handler) id WHERE queuety.supports_steps(id))
$$;

-- Such as "2 of 5 have not ended; job 7 is buried, job 8 is processing, job 9 is pending".
CREATE OR REPLACE FUNCTION queuety.children_in_words(run queuety.step, most int) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('%s of %s %s not ended', unended,
        CASE WHEN counted < total THEN format('the %s counted, of %s,', counted, total) ELSE total::text END,
        CASE unended WHEN 1 THEN 'has' ELSE 'have' END
    ) || coalesce('; ' || (
        SELECT string_agg(format('job %s is %s', named.id, named.status), ', ') FROM (
            SELECT * FROM jsonb_to_recordset(children -> 'jobs') child (id bigint, status text)
            WHERE child.status <> 'completed' ORDER BY queuety.need_of_attention(child.status), child.id LIMIT 5
        ) named), '')
    FROM queuety.summarise_children(run.job_id, run.name, most) children, LATERAL (
        SELECT (children -> 'total')::int, sum(c.value::int),
            coalesce(sum(c.value::int) FILTER (WHERE c.key IN ('pending', 'processing')), 0)
        FROM jsonb_each(children -> 'counts') c) figures (total, counted, unended)
$$;

CREATE OR REPLACE FUNCTION queuety.wait_in_words(step queuety.step, most_children int) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('step %s ', step.name) || CASE
        WHEN queuety.wait_is_over(step, most_children) THEN 'can end, and a worker will resume the job'
        WHEN step.kind = 'sleep' THEN format('sleeps until %s', date_trunc('second', step.deadline))
        WHEN step.kind = 'receive' THEN format('waits for the signal %s%s', step.signal,
            coalesce(' until ' || date_trunc('second', step.deadline), ', with no timeout'))
        ELSE 'waits for its children: ' || queuety.children_in_words(step, most_children) END
$$;

-- What a suspended job waits for.
CREATE OR REPLACE FUNCTION queuety.waits_in_words(job queuety.job) RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT queuety.wait_in_words(s, queuety.most_children_counted() / least(waits, shown))
        FROM queuety.awaited_steps(job.id, shown) s ORDER BY s.number
    ) || CASE WHEN waits > shown THEN format('and it has %s more waits', waits - shown) END
    FROM jsonb_array_length(job.options -> 'waits') waits, queuety.most_waits_shown() shown
$$;
