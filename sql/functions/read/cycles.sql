-- Jobs that wait for each other in a circle, through parents, lines and runs, and so can never start.

-- A job waits only for jobs that came before it, unless one of those was retried and joined its line
-- again, or it waits for a run. So every cycle has a retried job or a child in it. This returns those that have
-- waited longest.
CREATE OR REPLACE FUNCTION queuety.cycle_suspects() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    (SELECT e.job_id FROM queuety.line_entry e WHERE e.rank < 9223372036854775807 AND NOT e.is_first
     ORDER BY e.position LIMIT 100)
    UNION ALL
    SELECT retried.id FROM (
        SELECT c.job_ids[1] FROM queuety.line_change c WHERE c.ahead_of IS NOT NULL ORDER BY 1 LIMIT 1000) retried (id)
    WHERE queuety.is_awaited(retried.id)
    UNION ALL
    (SELECT r.job_id FROM (
        SELECT own.* FROM queuety.run own WHERE own.last_uncancelled > 0 ORDER BY own.job_id LIMIT 10000) r
     WHERE (
        SELECT (SELECT j.waiting_for > 0 FROM queuety.job j WHERE j.id = c.child_id) FROM queuety.child c
        WHERE (c.job_id, c.name, c.position) = (r.job_id, r.name, r.last_unended))
     LIMIT 100)
$$;

-- Jobs that must end before this one can start: its parents, and the first of its line. With
-- `with_neighbour`, the job just in front of it too. A suspended job waits for the child that each of its
-- runs has got to.
CREATE OR REPLACE FUNCTION queuety.awaited_by(job_id bigint, with_neighbour boolean) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    order_key text;
    waits jsonb;
    front_id bigint;
BEGIN
    SELECT j.options ->> 'order_key', j.options -> 'waits' INTO order_key, waits FROM queuety.job j
    WHERE j.id = job_id AND j.waiting_for > 0;
    IF NOT FOUND THEN
        RETURN '{}';
    ELSIF waits IS NOT NULL THEN
        RETURN ARRAY(
            SELECT c.child_id FROM queuety.run r, LATERAL (
                SELECT own.child_id FROM queuety.child own
                WHERE (own.job_id, own.name, own.position) = (r.job_id, r.name, r.last_unended) OFFSET 0) c
            WHERE r.job_id = awaited_by.job_id AND r.last_uncancelled > 0
                AND waits ? r.name AND c.child_id IS NOT NULL);
    END IF;
    front_id := CASE WHEN order_key IS NOT NULL THEN queuety.job_in_front(job_id, order_key) END;
    RETURN ARRAY(
        SELECT d.parent_id FROM queuety.dependency d
        WHERE d.child_id = job_id AND d.state <> 'met' AND d.parent_id <> job_id LIMIT 1000
    ) || array_remove(ARRAY[
        CASE WHEN front_id IS NOT NULL THEN nullif(queuety.first_in_line(order_key), job_id) END,
        CASE WHEN with_neighbour THEN front_id END], NULL);
END $$;

-- A cycle that this job is in or waits for, or NULL. Each job in it waits for the next, and the last for
-- the first, which has the lowest id.
--
-- The search is depth first, and gives up after 2,000 jobs or at the deadline. It first goes straight to
-- the front of each line, which finds a cycle that has already stopped its lines, however long they are.
-- Only a thorough search then walks along the lines, for a cycle that they have yet to reach.
CREATE OR REPLACE FUNCTION queuety.find_cycle(job_id bigint, deadline timestamptz, is_thorough boolean = true)
RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    with_neighbour boolean;
    to_visit bigint[];  -- a NULL stands for the step back from the last job of the path
    visited bigint[];
    path bigint[];
    next_id bigint;
    lowest int;
BEGIN
    FOREACH with_neighbour IN ARRAY '{false, true}'::boolean[] LOOP
        EXIT WHEN with_neighbour AND NOT is_thorough;
        to_visit := ARRAY[job_id];
        visited := '{}';
        path := '{}';
        WHILE to_visit <> '{}' AND cardinality(visited) < 2000 AND clock_timestamp() < deadline LOOP
            next_id := to_visit[1];
            to_visit := to_visit[2:];
            IF next_id IS NULL THEN
                path := trim_array(path, 1);
            ELSIF next_id = ANY (path) THEN
                path := path[array_position(path, next_id):];
                lowest := array_position(path, (SELECT min(id) FROM unnest(path) id));
                RETURN path[lowest:] || path[:lowest - 1];
            ELSIF next_id <> ALL (visited) THEN
                visited := visited || next_id;
                path := path || next_id;
                to_visit := queuety.awaited_by(next_id, with_neighbour) || NULL::bigint || to_visit;
            END IF;
        END LOOP;
    END LOOP;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION queuety.cycle_in_words(job_ids bigint[]) RETURNS text
LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT 'cycle of waiting: job ' || array_to_string(job_ids || job_ids[1], ' waits for ')
$$;

-- For `doctor`, which is thorough, and for `status`.
CREATE OR REPLACE FUNCTION queuety.waiting_cycles(is_thorough boolean = true) RETURNS jsonb
LANGUAGE sql AS $$
    WITH deadline (at) AS MATERIALIZED (
        SELECT clock_timestamp() + CASE WHEN is_thorough THEN interval '5 s' ELSE '1 s' END
    ), found (job_ids) AS MATERIALIZED (
        SELECT queuety.find_cycle(id, deadline.at, is_thorough) FROM deadline, queuety.cycle_suspects() id
    )
    SELECT to_jsonb(ARRAY(
        SELECT DISTINCT queuety.cycle_in_words(f.job_ids) FROM found f WHERE f.job_ids IS NOT NULL ORDER BY 1))
$$;
