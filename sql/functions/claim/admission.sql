-- Whether a limited job may start. The use of a group or a budget is counted afresh from the running
-- jobs each time. There is no counter to decrement, so a crash or a repeated report cannot leave
-- one wrong.

-- The budgets that apply to a job: its group's first, and then its queue's.
CREATE OR REPLACE FUNCTION queuety.budgets_over(queue_name text, settings jsonb)
RETURNS SETOF queuety.budget
LANGUAGE sql STABLE AS $$
    SELECT * FROM queuety.budget b WHERE b.kind = 'group' AND b.name = settings ->> 'concurrency_group'
    UNION ALL
    SELECT * FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = queue_name
$$;

-- The first limit that holds the job back, or NULL if none does. It changes and locks nothing.
-- `admitted` are the jobs that this claim has picked already, and has not yet marked as running.
CREATE OR REPLACE FUNCTION queuety.find_refusal(
    job_id bigint, handler text, settings jsonb, budgets queuety.budget[],
    admitted queuety.admitted_job[], at timestamptz
) RETURNS queuety.refusal
LANGUAGE plpgsql AS $$
DECLARE
    group_name CONSTANT text := settings ->> 'concurrency_group';
    window_key CONSTANT text := queuety.rate_key_in(handler, settings);
    opens_at timestamptz;
    budget queuety.budget;
BEGIN
    IF settings ?& '{concurrency_group, concurrency_limit}' THEN
        PERFORM WHERE (settings -> 'concurrency_limit')::int
            <= (SELECT count(*) FROM queuety.job j WHERE j.held_group = group_name)
            + (SELECT count(*) FROM unnest(admitted) p WHERE p.held_group = group_name);
        IF FOUND THEN
            RETURN ('group full', group_name, NULL)::queuety.refusal;
        END IF;
    END IF;
    IF window_key IS NOT NULL THEN
        opens_at := queuety.window_opens_at(
            window_key, (settings -> 'rate_limit')::int, queuety.seconds(settings -> 'rate_window'), at);
        IF opens_at IS NOT NULL THEN
            RETURN ('rate window', window_key, opens_at)::queuety.refusal;
        END IF;
    END IF;
    FOREACH budget IN ARRAY budgets LOOP
        IF NOT queuety.fits_budget(budget, job_id, queuety.cost_in(settings), admitted) THEN
            RETURN (budget.kind || ' budget', budget.name, NULL)::queuety.refusal;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Admits the job if all of its limits allow: locks its row, and enters it in its rate window. Otherwise
-- it returns why not, and may reserve a budget for the job. Besides a limit, the reason can be
-- 'contended', when another transaction holds the lock of one of its limits, or 'locked', when one
-- holds its row.
--
-- With looks_first, it checks the limits once before it takes their locks. A claim asks for that after
-- its first refusal, because locking thousands of closed limits could fill PostgreSQL's lock table.
CREATE OR REPLACE FUNCTION queuety.admit(
    entry queuety.lane_entry, queue_name text, handler text, settings jsonb, budgets queuety.budget[],
    admitted queuety.admitted_job[], at timestamptz, looks_first boolean
) RETURNS queuety.refusal
LANGUAGE plpgsql AS $$
DECLARE
    window_key CONSTANT text := queuety.rate_key_in(handler, settings);
    span CONSTANT interval := queuety.seconds(settings -> 'rate_window');
    refusal queuety.refusal;
BEGIN
    IF looks_first THEN
        refusal := queuety.find_refusal(entry.id, handler, settings, budgets, admitted, at);
    END IF;
    IF refusal IS NULL THEN
        IF NOT (queuety.try_lock_limit('group', settings ->> 'concurrency_group')
            AND queuety.try_lock_limit('window', window_key)
            AND queuety.try_lock_limit('queue',
                CASE WHEN (budgets[cardinality(budgets)]).kind = 'queue' THEN queue_name END))
        THEN
            RETURN ('contended', NULL, NULL)::queuety.refusal;
        END IF;
        refusal := queuety.find_refusal(entry.id, handler, settings, budgets, admitted, at);
    END IF;

    IF refusal IS NULL THEN
        PERFORM FROM queuety.job j WHERE j.ctid = entry.row_id AND j.claim IS NULL FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            refusal := ('locked', NULL, NULL)::queuety.refusal;
        ELSIF window_key IS NOT NULL THEN
            PERFORM queuety.enter_window(window_key, span, at);
        END IF;
    ELSIF refusal.reason = 'rate window' THEN
        PERFORM queuety.lengthen_window(window_key, span);
    END IF;

    IF budgets <> '{}' THEN
        PERFORM queuety.update_reservations(entry.id, refusal);
    END IF;
    RETURN refusal;
END $$;
