-- Pausing queues, and setting the budgets of queues and groups.

CREATE OR REPLACE FUNCTION queuety.is_paused(queue_name text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.paused_queue p WHERE p.queue = queue_name);
END $$;

CREATE OR REPLACE FUNCTION queuety.pause(queue text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.refuse(queuety.name_problem('queue', queue));
    INSERT INTO queuety.paused_queue VALUES (pause.queue) ON CONFLICT DO NOTHING;
    -- The room that its jobs had reserved is free for others now, whether their lanes are parked or not.
    PERFORM queuety.reopen_limit(r.limit_key) FROM queuety.reservation r
    WHERE (SELECT j.queue FROM queuety.job j WHERE j.id = r.job_id) = pause.queue;
    PERFORM queuety.announce_room();
END $$;

CREATE OR REPLACE FUNCTION queuety.resume(queue text) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(queuety.name_problem('queue', queue));
    DELETE FROM queuety.paused_queue p WHERE p.queue = resume.queue;
    SELECT queuety.announce(queue);
$$;

CREATE OR REPLACE FUNCTION queuety.set_budget(units int, queue text = NULL, concurrency_group text = NULL)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    budget_kind CONSTANT text := CASE WHEN queue IS NULL THEN 'group' ELSE 'queue' END;
    budget_name CONSTANT text := coalesce(queue, concurrency_group);
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN num_nonnulls(queue, concurrency_group) <> 1
            THEN 'a budget belongs to a queue or to a concurrency group; name one of them'
        WHEN units < 1 THEN format('units must be 1 or more, or NULL to remove, got %s', units)
        ELSE queuety.name_problem(budget_kind, budget_name) END);
    IF units IS NULL THEN
        DELETE FROM queuety.budget b WHERE b.kind = budget_kind AND b.name = budget_name;
    ELSE
        INSERT INTO queuety.budget VALUES (budget_kind, budget_name, set_budget.units)
        ON CONFLICT (kind, name) DO UPDATE SET units = excluded.units;
    END IF;
    PERFORM queuety.reopen_limit(queuety.limit_lock_key('group', budget_name)) WHERE budget_kind = 'group';
    PERFORM queuety.announce_room();
END $$;
