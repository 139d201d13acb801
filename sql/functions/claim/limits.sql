-- Which limits apply to a job, and whether they let it start.

-- Run-time limits outweigh those in the settings. The planner inlines this into its caller's query.
CREATE OR REPLACE FUNCTION queuety.limits_of(handler text, settings jsonb) RETURNS SETOF queuety.limits
LANGUAGE sql STABLE AS $$
    SELECT named.group_name,
        CASE WHEN named.group_name IS NOT NULL THEN coalesce(
            (SELECT o.allowed FROM queuety.limit_override o WHERE o.kind = 'group' AND o.name = named.group_name),
            (settings -> 'concurrency_limit')::int) END,
        (SELECT b.units FROM queuety.budget b WHERE b.kind = 'group' AND b.name = named.group_name),
        CASE WHEN rate.allowed IS NOT NULL OR settings ? 'rate_limit' THEN named.window_key END,
        coalesce(rate.allowed, (settings -> 'rate_limit')::int),
        coalesce(rate.span, queuety.seconds(settings -> 'rate_window'))
    FROM (SELECT settings ->> 'concurrency_group', queuety.window_key(handler, settings ->> 'rate_key') OFFSET 0)
        named (group_name, window_key)
    LEFT JOIN LATERAL (
        SELECT o.allowed, o.span FROM queuety.limit_override o
        WHERE o.kind = 'window' AND o.name = named.window_key OFFSET 0) rate ON true
$$;

-- What a job takes of a budget. This is quicker than merging all its options with its handler's settings.
CREATE OR REPLACE FUNCTION queuety.cost_of(options jsonb, published jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((options -> 'cost_units')::int, queuety.cost_in(published))
$$;

-- A job that costs more than a whole window or budget fits once nothing else is in it. It is NULL if
-- there is no such limit.
CREATE OR REPLACE FUNCTION queuety.has_room(most int, used bigint, cost int) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT used = 0 OR used + cost <= most
$$;

-- The first limit that has no room for a job of these costs, or NULL if all have.
CREATE OR REPLACE FUNCTION queuety.closed_limit(
    group_limit int, rate_limit int, group_budget int, queue_budget int, used queuety.usage, cost_units int,
    rate_cost int
) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN used.places >= group_limit THEN 'group full'
        WHEN NOT queuety.has_room(rate_limit, used.rate_units, rate_cost) THEN 'rate window'
        WHEN NOT queuety.has_room(group_budget, used.group_units, cost_units) THEN 'group budget'
        WHEN NOT queuety.has_room(queue_budget, used.queue_units, cost_units) THEN 'queue budget' END
$$;

-- The first limit that holds a pending job back, for telling people. It changes and locks nothing.
CREATE OR REPLACE FUNCTION queuety.why_limited(job queuety.job) RETURNS queuety.refusal
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    settings CONSTANT jsonb := queuety.settings_of(job);
    limits CONSTANT queuety.limits := (SELECT l FROM queuety.limits_of(job.handler, settings) l);
    budget CONSTANT queuety.budget := (SELECT b FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = job.queue);
    used queuety.usage;
    reason text;
    reserved record;
BEGIN
    SELECT count(*), coalesce(sum(r.cost_units), 0),
        coalesce((SELECT w.used FROM queuety.window_usage(limits.window_key, limits.span, at) w), 0),
        CASE WHEN budget.units IS NOT NULL THEN queuety.units_in_use(budget) END
    INTO used FROM queuety.running_in_group(limits.group_name, NULL) r;
    reason := queuety.closed_limit(limits.group_limit, limits.rate_limit, limits.group_budget, budget.units,
        used, queuety.cost_in(settings), queuety.rate_cost_in(settings));
    IF reason IS NULL THEN
        reserved := queuety.with_reservations(used, job.id, queuety.limit_lock_key('group', limits.group_name),
            queuety.limit_lock_key('window', limits.window_key), queuety.limit_lock_key('queue', budget.name),
            NULL, '{}');
        RETURN (
            SELECT ('reserved', r.job_id, NULL)::queuety.refusal FROM queuety.reservation_at(reserved.reserved_keys[1]) r
            WHERE queuety.closed_limit(limits.group_limit, limits.rate_limit, limits.group_budget, budget.units,
                reserved.used, queuety.cost_in(settings), queuety.rate_cost_in(settings)) IS NOT NULL);
    END IF;
    RETURN CASE reason
        WHEN 'rate window' THEN (reason, limits.window_key, queuety.window_has_room_at(
            limits.window_key, limits.rate_limit, limits.span, queuety.rate_cost_in(settings), at))::queuety.refusal
        WHEN 'queue budget' THEN (reason, job.queue, NULL)::queuety.refusal
        ELSE (reason, limits.group_name, NULL)::queuety.refusal END;
END $$;
