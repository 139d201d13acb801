-- Cost budgets of queues and groups. While a costly job waits for enough free units, cheaper jobs
-- may not take them: it reserves the budget, or a stream of cheap jobs would starve it.

-- The units that running jobs hold, with those of the jobs that this claim has admitted so far.
CREATE OR REPLACE FUNCTION queuety.budget_used(budget queuety.budget, admitted queuety.admitted_job[])
RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(CASE budget.kind
        WHEN 'group' THEN (SELECT sum(j.cost_units) FROM queuety.job j WHERE j.held_group = budget.name)
        ELSE (SELECT sum(j.cost_units) FROM queuety.job j
              WHERE j.worker_id IS NOT NULL AND j.queue = budget.name) END, 0)
        + (SELECT coalesce(sum(p.cost_units), 0) FROM unnest(admitted) p
           WHERE budget.name = CASE budget.kind WHEN 'group' THEN p.held_group ELSE p.queue END);
END $$;

-- The units that this job must leave free for the job that has reserved the budget.
--
-- The reservation does not count while its holder cannot start anyway, or if this job comes before
-- the holder in the order of claims. A claim would then never get past this job to the holder, and
-- the two would wait for each other for ever.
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
    budget queuety.budget, job_id bigint, cost int, admitted queuety.admitted_job[]
) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    taken CONSTANT bigint :=
        queuety.budget_used(budget, admitted) + queuety.budget_reserved(budget, job_id);
BEGIN
    RETURN taken = 0 OR taken + cost <= budget.units;  -- a job that exceeds the budget runs alone
END $$;

-- Updates the job's reservations after a decision on it. A job that a budget refused reserves that
-- budget. A job that was admitted, or refused for another reason, gives its reservations up.
--
-- Budgets are reserved in a fixed order, the group's and then the queue's, and a job that waits for
-- its group's gives up its queue's. So two jobs cannot each hold what the other needs.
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
