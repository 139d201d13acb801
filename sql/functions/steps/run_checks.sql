-- The lists that a run refuses, mostly because their parent would wait for ever.

-- The job itself, and the jobs that wait on it through runs, nearest first. A buried one counts if its retry
-- would wait again. It returns at most `most`.
CREATE OR REPLACE FUNCTION queuety.waiting_ancestors(job_id bigint, most int) RETURNS TABLE (id bigint, order_key text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    options jsonb := (SELECT j.options FROM queuety.job j WHERE j.id = job_id);
BEGIN
    id := job_id;
    FOR generation IN 1 .. most LOOP
        order_key := options ->> 'order_key';
        RETURN NEXT;
        EXIT WHEN NOT coalesce(options ? 'parent_id', false);
        SELECT c.job_id, coalesce(
            (SELECT j.options FROM queuety.job j WHERE j.id = c.job_id),
            (SELECT h.options FROM queuety.history h WHERE h.id = c.job_id AND h.status || '' = 'buried'))
        INTO id, options FROM queuety.child c
        WHERE c.child_id = id AND c.job_id + 0 = (options -> 'parent_id')::bigint AND (
            (SELECT s.finished_at IS NULL FROM queuety.step s WHERE (s.job_id, s.name) = (c.job_id, c.name))
            OR (SELECT r.is_fatal FROM queuety.run r WHERE (r.job_id, r.name) = (c.job_id, c.name)));
        EXIT WHEN options IS NULL;
    END LOOP;
END $$;

-- Refuses an item that is `after` a job that cannot end before one of these ancestors: the ancestor itself, a
-- job behind it in its line, or a descendant of either. It follows up to 10,000 edges, and leaves longer
-- cycles to read/cycles.sql.
CREATE OR REPLACE FUNCTION queuety.refuse_waiting_for_ancestors(jobs jsonb, ancestor_ids bigint[], order_keys text[])
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.refuse(CASE WHEN found.named_id = found.ancestor_id
        THEN format('a child cannot be after job %s, which waits for it', found.named_id)
        ELSE format('a child cannot be after job %s: that cannot start before job %s ends, which waits for the child',
            found.named_id, found.ancestor_id) END, found.item)
    FROM (
        WITH RECURSIVE named AS MATERIALIZED (
            SELECT parent::bigint AS id, min(listed.position) - 1 AS item
            FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position),
                jsonb_path_query(listed.item, '$.after[*]') parent
            WHERE queuety.is_between(parent, 1, 9223372036854775807, whole => true) GROUP BY 1
        ), awaited (item, named_id, id) AS (
            SELECT n.item, n.id, n.id FROM named n
            UNION
            SELECT a.item, a.named_id, edge.parent_id FROM awaited a, LATERAL (
                SELECT d.parent_id FROM queuety.dependency d WHERE d.child_id = a.id AND d.state <> 'met' OFFSET 0) edge
        )
        SELECT a.item, a.named_id, CASE WHEN a.id = ANY (ancestor_ids) THEN a.id ELSE (
            SELECT ancestor_ids[array_position(order_keys, j.options ->> 'order_key')] FROM queuety.job j
            WHERE j.id = a.id AND j.options ? 'order_key' AND j.waiting_for + 0 > 0) END AS ancestor_id
        FROM awaited a LIMIT (SELECT count(*) + 10000 FROM named)) found
    WHERE found.ancestor_id IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION queuety.check_children(parent_id bigint, jobs jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    most_levels CONSTANT int := 100;
    ancestor_ids bigint[];
    order_keys text[];
BEGIN
    IF jobs @? '$[*] ? (exists(@.is_unique) || exists(@.unique_key))' THEN
        PERFORM queuety.refuse_unique_members(jobs, 'run');
    END IF;
    SELECT array_agg(a.id), array_agg(a.order_key) INTO ancestor_ids, order_keys
    FROM queuety.waiting_ancestors(parent_id, most_levels + 1) a;
    IF cardinality(ancestor_ids) > most_levels THEN
        PERFORM queuety.refuse(format('children can be nested at most %s levels deep', most_levels));
    END IF;
    IF array_remove(order_keys, NULL) <> '{}' THEN
        PERFORM queuety.refuse(format(
            'a child cannot have the order key %s, since job %s has it and waits for the child',
            item -> 'order_key', ancestor_ids[array_position(order_keys, item ->> 'order_key')]), position - 1)
        FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
        WHERE item ->> 'order_key' = ANY (order_keys);
    END IF;
    IF jobs @? '$[*].after' THEN
        PERFORM queuety.refuse_waiting_for_ancestors(jobs, ancestor_ids, order_keys);
    END IF;
END $$;
