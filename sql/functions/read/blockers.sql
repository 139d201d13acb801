-- The job that really holds another back. That may be many parents, lines and runs away from it.

-- The jobs that this one waits for directly. The planner inlines this. Lines and runs cost far more than
-- parents do, so it leaves them out after the deadline.
CREATE OR REPLACE FUNCTION queuety.direct_blockers(waiter_id bigint, deadline timestamptz) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT awaited.id FROM (SELECT j.waiting_for, j.options FROM queuety.job j WHERE j.id = waiter_id OFFSET 0) j, LATERAL (
        (SELECT d.parent_id FROM queuety.dependency d
         WHERE j.waiting_for > 0 AND d.child_id = waiter_id AND d.state <> 'met' AND d.parent_id <> waiter_id OFFSET 0)
        UNION ALL
        SELECT queuety.first_in_line(j.options ->> 'order_key')
        WHERE CASE WHEN j.waiting_for > 0 AND j.options ? 'order_key' AND clock_timestamp() < deadline
            THEN (SELECT e.is_first FROM queuety.line_entry e WHERE e.job_id = waiter_id LIMIT 1) IS NOT true
                AND queuety.job_in_front(waiter_id, j.options ->> 'order_key') IS NOT NULL END
        UNION ALL
        -- A buried child has ended, and holds its parent back no longer.
        (SELECT c.child_id FROM queuety.run r, LATERAL (
            SELECT * FROM queuety.children_at(r.job_id, r.name, r.last_unended - 9999, r.last_unended) OFFSET 0) c
         WHERE j.options ? 'waits' AND clock_timestamp() < deadline
             AND r.job_id = waiter_id AND j.options -> 'waits' ? r.name AND c.status = 'unended' OFFSET 0)
    ) awaited (id)
$$;

-- Of these jobs, the one that most needs an operator: a buried one, then one that no worker will take, then
-- the one that will start last. Ties go to the first in the list.
CREATE OR REPLACE FUNCTION queuety.most_stuck(job_ids bigint[]) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT job.id FROM (
        SELECT DISTINCT ON (j.status, j.queue, j.handler) j.*, listed.place
        FROM unnest(job_ids) WITH ORDINALITY listed (id, place), LATERAL (
            SELECT own.id, own.status, own.queue, own.handler, CASE WHEN own.status = 'pending' THEN CASE
                WHEN own.waiting_for = 0 THEN greatest(own.available_at, statement_timestamp())
                WHEN own.options ? 'waits' THEN 'infinity' END END AS starts_at
            FROM queuety.searchable_jobs() own WHERE own.id = listed.id LIMIT 1) j
        WHERE j.status <> 'completed'
        ORDER BY j.status, j.queue, j.handler, j.starts_at DESC NULLS LAST, listed.place) job
    ORDER BY array_position('{buried, cancelled}', job.status),
        job.status = 'pending' AND (queuety.is_paused(job.queue) OR NOT queuety.is_served(job.queue, job.handler)) DESC,
        job.starts_at DESC NULLS LAST, job.place
    LIMIT 1
$$;

-- Searches breadth first for jobs that wait for no other, and returns the most stuck of them. It gives up after
-- 20,000 links, and then returns a job that it has got to. In a cycle of waiting, it returns a job of the cycle.
CREATE OR REPLACE FUNCTION queuety.find_blocker(job_id bigint, OUT blocker_id bigint, OUT distance int)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + '500 ms';
    reached_from jsonb;  -- for each job, the one through which the search first came to it
    end_ids bigint[];
    last_id bigint;
    next_id bigint;
BEGIN
    -- Each link gives two rows. The one without a waiter stands for the job, which UNION lets us visit only once.
    WITH RECURSIVE walk (id, waiter_id) AS (
        SELECT job_id, NULL::bigint
        UNION
        SELECT awaited.id, unnest(ARRAY[walk.id, NULL])
        FROM walk, LATERAL (
            SELECT * FROM queuety.direct_blockers(walk.id, deadline) WHERE walk.waiter_id IS NULL OFFSET 0) awaited (id)
    ), link AS MATERIALIZED (
        SELECT w.*, row_number() OVER () AS number
        FROM (SELECT * FROM walk WHERE walk.waiter_id <> walk.id LIMIT 20000) w
    ), reached AS MATERIALIZED (
        SELECT DISTINCT ON (l.id) * FROM link l WHERE l.id <> job_id ORDER BY l.id, l.number
    )
    SELECT jsonb_object_agg(r.id, r.waiter_id) FILTER (WHERE r.id IS NOT NULL),
        array_agg(r.id ORDER BY r.number) FILTER (WHERE waiter.id IS NULL),
        (array_agg(r.id ORDER BY r.number DESC) FILTER (WHERE r.id IS NOT NULL AND waiter.id IS NOT NULL))[1]
    INTO reached_from, end_ids, last_id
    -- Only a hash or a merge can make a full join. The planner expects few rows, and would choose a nested loop.
    FROM reached r FULL JOIN (SELECT DISTINCT l.waiter_id FROM link l) waiter (id) ON waiter.id = r.id;

    blocker_id := coalesce(queuety.most_stuck(end_ids), last_id);
    next_id := blocker_id;
    WHILE next_id <> job_id LOOP
        distance := coalesce(distance, 0) + 1;
        next_id := reached_from ->> next_id::text;
    END LOOP;
END $$;

-- For `inspect`. It is NULL unless another job holds this one back.
CREATE OR REPLACE FUNCTION queuety.describe_blocker(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object('id', v.id, 'status', v.status, 'handler', v.handler, 'distance', found.distance,
        'reasons', CASE v.status
            WHEN 'buried' THEN array_remove(ARRAY[
                'it holds back other jobs until it is retried, skipped or discarded',
                'its last error was ' || queuety.cut_text(v.last_error, 300)], NULL)
            WHEN 'cancelled' THEN ARRAY['a worker will cancel the jobs that depend on it']
            ELSE queuety.why_waiting(v.id) END)
    FROM queuety.find_blocker(job_id) found,
        LATERAL (SELECT * FROM queuety.jobs own WHERE own.id = found.blocker_id LIMIT 1) v
$$;
