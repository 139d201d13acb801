-- Cost budgets of queues and groups. While a costly job waits for enough free units, cheaper jobs
-- may not take them: it reserves the budget, or a stream of cheap jobs would starve it.

CREATE OR REPLACE FUNCTION queuety.budget_used(budget queuety.budget, promises queuety.promise[])
RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(CASE budget.kind
        WHEN 'group' THEN (SELECT sum(j.cost_units) FROM queuety.job j WHERE j.held_group = budget.name)
        ELSE (SELECT sum(j.cost_units) FROM queuety.job j
              WHERE j.worker_id IS NOT NULL AND j.queue = budget.name) END, 0)
        + (SELECT coalesce(sum(p.cost_units), 0) FROM unnest(promises) p
           WHERE budget.name = CASE budget.kind WHEN 'group' THEN p.held_group ELSE p.queue END);
END $$;

-- The units that this job must leave free. A reservation counts only while a claim can come to
-- its job without taking this one first; otherwise the two would wait for each other for ever.
CREATE OR REPLACE FUNCTION queuety.budget_reserved(budget queuety.budget, job_id bigint) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    holder queuety.job;
BEGIN
    SELECT * INTO holder FROM queuety.job j WHERE j.id = budget.reserved_for AND j.id <> job_id;
    IF NOT FOUND OR holder.claim IS NOT NULL OR holder.available_at > clock_timestamp()
        OR queuety.is_paused(holder.queue) OR NOT queuety.is_served(holder.queue, holder.handler)
    THEN
        RETURN 0;
    END IF;
    PERFORM FROM queuety.job j
    WHERE j.id = job_id AND (j.priority > holder.priority OR (
        (j.queue, j.priority, least(j.lane, 0)) = (holder.queue, holder.priority, least(holder.lane, 0))
        AND (j.available_at, j.id) < (holder.available_at, holder.id)));
    RETURN CASE WHEN FOUND THEN 0 ELSE queuety.cost_in(queuety.settings_of(holder)) END;
END $$;

CREATE OR REPLACE FUNCTION queuety.fits_budget(
    budget queuety.budget, job_id bigint, cost int, promises queuety.promise[]
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    taken CONSTANT bigint :=
        queuety.budget_used(budget, promises) + queuety.budget_reserved(budget, job_id);
BEGIN
    RETURN taken = 0 OR taken + cost <= budget.units;  -- a job dearer than the budget runs alone
END $$;

-- Brings the job's reservations in line with a decision on it. A job reserves its group's budget
-- before its queue's, and keeps neither while it waits for anything that comes earlier, so that no
-- two jobs each hold what the other needs.
CREATE OR REPLACE FUNCTION queuety.update_reservations(job_id bigint, refusal queuety.refusal)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    wanted_kind CONSTANT text := substring(refusal.reason FROM '(.*) budget');
BEGIN
    UPDATE queuety.budget b SET reserved_for = NULL WHERE b.ctid = ANY (ARRAY(
        SELECT held.ctid FROM queuety.budget held
        WHERE held.reserved_for = job_id
            AND (wanted_kind IS NULL OR (wanted_kind = 'group' AND held.kind = 'queue'))
        FOR UPDATE SKIP LOCKED));
    IF FOUND THEN
        PERFORM queuety.announce_room();
    END IF;

    UPDATE queuety.budget b SET reserved_for = job_id WHERE b.ctid = ANY (ARRAY(
        SELECT wanted.ctid FROM queuety.budget wanted
        WHERE wanted.kind = wanted_kind AND wanted.name = refusal.name
            AND wanted.reserved_for IS DISTINCT FROM job_id
            AND queuety.budget_reserved(wanted, job_id) = 0
        FOR UPDATE SKIP LOCKED));
END $$;
