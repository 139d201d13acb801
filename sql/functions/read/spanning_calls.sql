-- Only version 0.1 calls these: an inspect, list_budgets, dashboard_limits or pass_rate_limit that is under
-- way when an upgrade commits. They pass an empty array as `unused`.

CREATE OR REPLACE FUNCTION queuety.budget_used(budget queuety.budget, unused text[]) RETURNS bigint
LANGUAGE sql AS $$
    SELECT queuety.units_in_use(budget)
$$;

CREATE OR REPLACE FUNCTION queuety.find_refusal(
    job_id bigint, handler text, settings jsonb, budgets queuety.budget[], unused text[], at timestamptz
) RETURNS queuety.refusal
LANGUAGE sql AS $$
    SELECT queuety.why_limited(j) FROM queuety.job j WHERE j.id = job_id
$$;

CREATE OR REPLACE FUNCTION queuety.budgets_over(queue_name text, settings jsonb) RETURNS SETOF queuety.budget
LANGUAGE sql STABLE AS $$
    SELECT * FROM queuety.budget b
    WHERE (b.kind, b.name) IN (('group', settings ->> 'concurrency_group'), ('queue', queue_name))
$$;

CREATE OR REPLACE FUNCTION queuety.rate_key_in(handler text, settings jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN settings ? 'rate_limit' THEN queuety.window_key(handler, settings ->> 'rate_key') END
$$;
