-- Asking for a place in an order key's line. This only appends to queuety.line_change, so dispatchers
-- of one key never wait for each other. Workers give out the places; see order/placing.sql.
--
-- Jobs join in order of id. A job that was committed before another was dispatched has the lower id,
-- and so has one that came first in the same transaction or call.

-- The arrays are parallel, and in order of id. A change holds only consecutive ids, so that no other
-- change can belong in the middle of it, and at most 50, so that its row is seldom compressed.
CREATE OR REPLACE FUNCTION queuety.append_joins(kind text, job_ids bigint[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(job_ids) = 1 THEN
        INSERT INTO queuety.line_change (kind, number, job_ids, keys) VALUES (kind, job_ids[1], job_ids, keys);
    ELSE
        INSERT INTO queuety.line_change (kind, number, job_ids, keys)
        SELECT kind, min(job.id), array_agg(job.id), array_agg(job.key)
        FROM unnest(job_ids, keys) WITH ORDINALITY AS job (id, key, position)
        GROUP BY job.id - job.position, job.id / 50;
    END IF;
    IF kind = 'backlog' THEN
        PERFORM queuety.note_backlog(job_ids, keys);
    END IF;
END $$;

-- The caller has inserted the jobs, and has counted the line as one of each job's waiting_for. A transaction
-- is a bulk dispatch once it has more than 100 ordered jobs, in however many calls.
CREATE OR REPLACE FUNCTION queuety.join_lines(job_ids bigint[], keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    before CONSTANT bigint := coalesce(nullif(current_setting('queuety.ordered_jobs', true), ''), '0');
    total CONSTANT bigint := set_config('queuety.ordered_jobs', (before + cardinality(job_ids))::text, true);
BEGIN
    PERFORM queuety.append_joins(CASE WHEN total > 100 THEN 'backlog' ELSE 'join' END, job_ids, keys);
END $$;

-- The jobs that cannot start before this one has ended, nearest first, or the first `most` of them.
CREATE OR REPLACE FUNCTION queuety.waiting_descendants(job_id bigint, most int) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        WITH RECURSIVE waiting (id) AS (
            SELECT job_id
            UNION
            SELECT child.id FROM waiting, LATERAL (
                SELECT d.child_id FROM queuety.dependency d
                WHERE d.parent_id = waiting.id AND d.state <> 'met' AND NOT d.any_outcome OFFSET 0
            ) child (id)
        )
        SELECT w.id FROM waiting w OFFSET 1 LIMIT most);
END $$;

-- Gives a buried job that is being retried its place again. Returns 1 if it must wait for that, or else 0.
--
-- One that holds its line is still the first. Any other joins at the back, under a new number from the
-- sequence of ids. The search for its descendants is made here, since a worker may visit only a few.
CREATE OR REPLACE FUNCTION queuety.rejoin_line(retried_id bigint, order_key text) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    new_number bigint;
BEGIN
    DELETE FROM queuety.held_line h WHERE h.job_id = retried_id;
    IF FOUND THEN
        RETURN 0;
    END IF;
    new_number := nextval('queuety.job_id');
    PERFORM queuety.note_backlog(ARRAY[new_number], ARRAY[order_key]);
    INSERT INTO queuety.line_change (kind, number, job_ids, keys, ahead_of)
    VALUES ('backlog', new_number, ARRAY[retried_id], ARRAY[order_key], ARRAY(
        SELECT waiting.id FROM unnest(queuety.waiting_descendants(retried_id, NULL)) AS waiting (id)
        WHERE (SELECT j.options ->> 'order_key' FROM queuety.job j WHERE j.id = waiting.id) = order_key
        ORDER BY waiting.id LIMIT 1000));
    RETURN 1;
END $$;
