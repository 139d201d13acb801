-- The rows of the view queuety_backlog. Autoscalers read it every few seconds, so it counts a bounded number of
-- jobs, and estimates the rest.

-- The due times of a queue's ready jobs, up to `latest`. The planner inlines this, so a LIMIT stops the scan.
--
-- It goes through the first lanes one by one, which reads none of their delayed jobs. With many lanes it is
-- quicker to pass over the rest of the queue's index, where a delayed job costs only a comparison.
CREATE OR REPLACE FUNCTION queuety.due_times(queue_name text, latest timestamptz, most_lanes int)
RETURNS SETOF timestamptz
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lane (priority, lane, number) AS (
        SELECT -1, 0::bigint, 0
        UNION ALL
        SELECT next.*, previous.number + 1 FROM lane previous, LATERAL (
            SELECT j.priority, j.lane FROM queuety.job j
            WHERE previous.number < most_lanes AND j.claim IS NULL AND j.waiting_for = 0 AND j.queue = queue_name
                AND (j.priority, j.lane) > (previous.priority, previous.lane)
            ORDER BY j.priority, j.lane LIMIT 1) next
    )
    SELECT due.available_at FROM lane l, LATERAL (
        (SELECT j.available_at, j.options FROM queuety.job j
         WHERE l.number > 0 AND j.claim IS NULL AND j.waiting_for = 0
             AND (j.queue, j.priority, j.lane) = (queue_name, l.priority, l.lane) AND j.available_at <= latest OFFSET 0)
        UNION ALL
        (SELECT j.available_at, j.options FROM queuety.job j
         WHERE l.number = most_lanes AND j.claim IS NULL AND j.waiting_for = 0 AND j.queue = queue_name
             AND (j.priority, j.lane) > (l.priority, l.lane) AND j.available_at <= latest OFFSET 0)) due
    WHERE NOT queuety.is_past_deadline(due.options)
$$;

-- Every queue is counted up to 100 due jobs. Those that have more share 100,000, and beyond its share a queue's
-- count comes from a sample of the table. The oldest due time is exact: once some old job is known, few are older.
CREATE OR REPLACE FUNCTION queuety.due_figures(at timestamptz)
RETURNS TABLE (queue text, due bigint, oldest_due_at timestamptz)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
DECLARE
    few CONSTANT int := 100;
    queues CONSTANT text[] := queuety.ready_queues();
    most_lanes CONSTANT int := 500 / greatest(cardinality(queues), 1);
    percent CONSTANT float8 := queuety.sample_percent('queuety.job');
BEGIN
    RETURN QUERY
    WITH glanced AS MATERIALIZED (
        SELECT name AS queue, first.* FROM unnest(queues) name, LATERAL (
            SELECT count(*) AS due, min(t) AS oldest FROM (
                SELECT t FROM queuety.due_times(name, at, most_lanes) t
                WHERE NOT EXISTS (SELECT FROM queuety.paused_queue p WHERE p.queue = name) LIMIT few + 1) found) first
    ), share (most) AS MATERIALIZED (
        SELECT greatest(100000 / greatest(count(*), 1), few) FROM glanced g WHERE g.due > few
    ), counted AS MATERIALIZED (
        SELECT g.queue, greatest(g.due, more.due) AS due, least(g.oldest, more.oldest) AS oldest,
            greatest(g.due, more.due) > share.most AS is_cut
        FROM share, glanced g, LATERAL (
            SELECT count(*) AS due, min(t) AS oldest FROM (
                SELECT t FROM queuety.due_times(g.queue, at, most_lanes) t
                WHERE g.due > few AND share.most > few LIMIT share.most + 1) found) more
    ), sampled AS (
        SELECT j.queue, (count(*) * 100 / percent)::bigint AS due, min(j.available_at) AS oldest
        FROM queuety.job j TABLESAMPLE SYSTEM (percent) REPEATABLE (0)
        WHERE EXISTS (SELECT FROM counted c WHERE c.is_cut)
            AND j.claim IS NULL AND j.waiting_for = 0 AND j.available_at <= at AND NOT queuety.is_past_deadline(j.options)
        GROUP BY j.queue
    )
    SELECT c.queue, CASE WHEN c.is_cut THEN greatest(c.due, s.due) ELSE c.due END,
        least(c.oldest, CASE WHEN c.is_cut THEN least(s.oldest, (
            SELECT min(t) FROM queuety.due_times(c.queue, least(c.oldest, s.oldest) - interval '1 us', most_lanes) t)) END)
    -- Only a hash or a merge can make a full join, so 10,000 queues cannot meet in a nested loop.
    FROM counted c FULL JOIN sampled s ON s.queue = c.queue;
END $$;

-- The jobs that wait only for parents that have ended, where no worker has yet settled the edge. That is so if a
-- dispatch commits after its parent's end, or the child was locked then; see flow/settling.sql. It looks at up to
-- 3,000 edges, and takes new ones from both ends, so that one parent's cannot hide all the others.
CREATE OR REPLACE FUNCTION queuety.unsettled_jobs() RETURNS TABLE (queue text, available_at timestamptz, options jsonb)
LANGUAGE sql STABLE AS $$
    SELECT j.* FROM (
        SELECT d.child_id, count(*) AS edges FROM (
            (SELECT * FROM queuety.dependency own WHERE own.state = 'new' ORDER BY own.parent_id LIMIT 1000)
            UNION
            (SELECT * FROM queuety.dependency own WHERE own.state = 'new' ORDER BY own.parent_id DESC LIMIT 1000)
            UNION
            (SELECT edge.* FROM (SELECT * FROM queuety.edge_range ORDER BY due_at LIMIT 1000) r, LATERAL (
                SELECT * FROM queuety.dependency own
                WHERE own.parent_id = r.parent_id AND own.child_id BETWEEN r.first_child AND r.last_child OFFSET 0) edge
             LIMIT 1000)) d
        WHERE d.state <> 'met'
            AND (SELECT h.status = 'completed' OR d.any_outcome FROM queuety.history h WHERE h.id = d.parent_id)
            AND (SELECT m.awaited_from FROM queuety.missing_result m WHERE m.job_id = d.parent_id LIMIT 1) IS NULL
        GROUP BY d.child_id) ended, LATERAL (
        SELECT own.queue, own.available_at, own.options FROM queuety.job own
        WHERE own.id = ended.child_id AND own.waiting_for + 0 = ended.edges OFFSET 0) j
$$;

-- The callbacks that a worker will enqueue once it has added to a batch the counts that were left for later.
CREATE OR REPLACE FUNCTION queuety.unqueued_callbacks() RETURNS TABLE (queue text, available_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(item ->> 'queue', (SELECT h.queue FROM queuety.handler h WHERE h.name = item ->> 'handler'), 'default'),
        queuety.due_at(item, least(c.due_at, statement_timestamp()))
    FROM (
        SELECT own.batch_id, sum(own.completed) AS completed, sum(own.buried) AS buried, sum(own.cancelled) AS cancelled,
            min(own.due_at) AS due_at
        FROM (SELECT * FROM queuety.batch_change ORDER BY due_at LIMIT 200) own GROUP BY own.batch_id
    ) c, LATERAL (SELECT * FROM queuety.batch own WHERE own.id = c.batch_id OFFSET 0) b,
        unnest(queuety.due_callbacks(b.total, b.completed + c.completed, b.buried + c.buried, b.cancelled + c.cancelled,
            b.allow_failures, b.cancelled_at)) kind,
        LATERAL (SELECT b.callbacks -> kind) callback (item)
    WHERE item IS NOT NULL
$$;

-- It must be right while no worker runs, since that is when an autoscaler has to start one. So jobs count as due
-- if the next exchange would release or wake them. A queue without jobs gets zeros if anything else names it.
CREATE OR REPLACE FUNCTION queuety.read_backlog()
RETURNS TABLE (queue text, due bigint, processing bigint, oldest_due_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT f.queue, sum(f.due)::bigint, sum(f.processing)::bigint, min(f.due_at) FROM (
        SELECT d.queue, d.due, 0, d.oldest_due_at FROM queuety.due_figures(clock_timestamp()) d WHERE d.queue IS NOT NULL
        UNION ALL
        SELECT next.queue, is_due::int, 0, CASE WHEN is_due THEN next.available_at END FROM (
            SELECT u.queue, u.available_at FROM queuety.unreleased_jobs() u WHERE NOT queuety.is_past_deadline(u.options)
            UNION ALL
            SELECT u.queue, u.available_at FROM queuety.unsettled_jobs() u WHERE NOT queuety.is_past_deadline(u.options)
            UNION ALL
            SELECT u.queue, u.available_at FROM queuety.unqueued_callbacks() u
            UNION ALL
            SELECT u.queue, u.available_at FROM queuety.unwoken_jobs() u) next,
            LATERAL (SELECT next.available_at <= clock_timestamp() AND NOT queuety.is_paused(next.queue)) state (is_due)
        UNION ALL
        SELECT j.queue, 0, count(*), NULL FROM queuety.job j WHERE j.worker_id IS NOT NULL GROUP BY j.queue
        UNION ALL
        SELECT named.queue, 0, 0, NULL FROM (
            SELECT unnest(w.queues) FROM queuety.worker w
            WHERE NOT w.is_lost AND w.seen_at + w.stale_timeout > clock_timestamp()
            UNION ALL SELECT h.queue FROM queuety.handler h
            UNION ALL SELECT p.queue FROM queuety.paused_queue p) named (queue)
    ) f (queue, due, processing, due_at)
    GROUP BY f.queue ORDER BY f.queue
$$;
