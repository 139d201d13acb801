-- How much of a group or a budget is in use. That is counted afresh from the running jobs each time.
-- There is no counter to decrement, so a crash or a repeated report cannot leave one wrong.
--
-- The count goes through an index, in which every finished job leaves a dead entry until no snapshot
-- can see it. When a claim meets many of those, it stores a running list: the ids of the jobs that
-- run under that limit. Later claims look up just those, and add their own, all under the limit's
-- lock. maintain() deletes the lists, so one lasts only as long as it is needed.

-- The list's ids, or no row if there is no list. Taking the newest passes no dead versions.
CREATE OR REPLACE FUNCTION queuety.listed_jobs(list_id bigint) RETURNS SETOF bigint[]
LANGUAGE sql STABLE AS $$
    SELECT r.job_ids FROM queuety.running_list r WHERE r.id = list_id ORDER BY r.changed_at DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION queuety.running_in_group(group_name text, listed bigint[])
RETURNS TABLE (id bigint, cost_units int, queue text, handler text)
LANGUAGE sql STABLE AS $$
    SELECT j.id, j.cost_units, j.queue, j.handler FROM queuety.job j
    WHERE listed IS NULL AND j.held_group = group_name
    UNION ALL
    SELECT j.id, j.cost_units, j.queue, j.handler FROM queuety.job j
    WHERE listed IS NOT NULL AND j.id = ANY (listed)
        AND j.held_group IS NOT DISTINCT FROM group_name  -- with =, the planner might read all of its index
$$;

CREATE OR REPLACE FUNCTION queuety.running_in_queue(queue_name text, listed bigint[])
RETURNS TABLE (id bigint, cost_units int, handler text)
LANGUAGE sql STABLE AS $$
    SELECT j.id, j.cost_units, j.handler FROM queuety.job j
    WHERE listed IS NULL AND j.worker_id IS NOT NULL AND j.queue = queue_name
    UNION ALL
    SELECT j.id, j.cost_units, j.handler FROM queuety.job j
    WHERE listed IS NOT NULL AND j.id = ANY (listed) AND j.claim IS NOT NULL AND j.queue = queue_name
$$;

CREATE OR REPLACE FUNCTION queuety.is_full(group_name text, most int) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN most IS NOT NULL AND most <= (
        SELECT count(*) FROM (SELECT queuety.limit_lock_key('group', group_name)) named (key)
        LEFT JOIN queuety.listed_jobs(named.key) listed (ids) ON true,
            queuety.running_in_group(group_name, listed.ids));
END $$;

-- Claims keep a queue's list only while it has a budget, so each budget that is set gets a new list.
CREATE OR REPLACE FUNCTION queuety.queue_list_id(queue_name text, budget_version xid) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT queuety.limit_lock_key('queue ' || budget_version::text, queue_name)
$$;

-- How many entries of this index the transaction has read that led to no row.
CREATE OR REPLACE FUNCTION queuety.dead_entries_read(index_name regclass) RETURNS bigint
LANGUAGE sql AS $$
    SELECT pg_stat_get_xact_tuples_returned(index_name) - pg_stat_get_xact_tuples_fetched(index_name)
$$;

-- Call it once the picked jobs are marked as claimed. The claim holds the locks of these limits.
CREATE OR REPLACE FUNCTION queuety.write_running_lists(round queuety.claim_round) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH picked AS MATERIALIZED (
        SELECT j.id, j.held_group, j.queue FROM queuety.job j
        WHERE j.id = ANY (ARRAY(SELECT p.id FROM unnest(round.picked) p))
    ), picked_by_group AS MATERIALIZED (
        SELECT jsonb_object_agg(g.name, g.ids) AS ids FROM (
            SELECT p.held_group, array_agg(p.id)::text FROM picked p WHERE p.held_group IS NOT NULL GROUP BY 1
        ) g (name, ids)
    ), list AS MATERIALIZED (
        SELECT g.key AS id, g.key AS limit_key, ARRAY(
            SELECT r.id FROM queuety.running_in_group(g.name, old.ids) r
            UNION SELECT unnest(((SELECT p.ids FROM picked_by_group p) ->> g.name)::bigint[])) AS ids
        FROM (SELECT DISTINCT name, queuety.limit_lock_key('group', name) FROM unnest(round.listed_groups) name
              WHERE name IS NOT NULL) g (name, key)
        LEFT JOIN queuety.listed_jobs(g.key) old (ids) ON true
        UNION ALL
        SELECT q.id, queuety.limit_lock_key('queue', q.name), ARRAY(
            SELECT r.id FROM queuety.running_in_queue(q.name, old.ids) r
            UNION SELECT p.id FROM picked p WHERE p.queue = q.name)
        FROM (SELECT b.name, queuety.queue_list_id(b.name, b.xmin) FROM queuety.budget b
              WHERE b.kind = 'queue' AND b.name = ANY (round.listed_queues)) q (name, id)
        LEFT JOIN queuety.listed_jobs(q.id) old (ids) ON true
    ), replaced AS (
        DELETE FROM queuety.running_list r WHERE r.ctid = ANY (ARRAY(
            SELECT (SELECT old.ctid FROM queuety.running_list old WHERE old.id = list.id
                    ORDER BY old.changed_at DESC LIMIT 1) FROM list))
    )
    INSERT INTO queuety.running_list SELECT list.id, list.limit_key, clock_timestamp(), list.ids FROM list;
END $$;

-- The units that running jobs hold, for showing to people.
CREATE OR REPLACE FUNCTION queuety.units_in_use(budget queuety.budget) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(CASE budget.kind
        WHEN 'group' THEN (SELECT sum(r.cost_units) FROM queuety.running_in_group(budget.name, NULL) r)
        ELSE (SELECT sum(r.cost_units) FROM queuety.running_in_queue(budget.name, NULL) r) END, 0);
END $$;
