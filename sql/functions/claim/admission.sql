-- Whether a limited job may start. The use of a group or a budget is counted afresh from the running
-- jobs each time. There is no counter to decrement, so a crash or a repeated report cannot leave
-- one wrong.

CREATE OR REPLACE FUNCTION queuety.budgets_over(queue_name text, settings jsonb)
RETURNS SETOF queuety.budget
LANGUAGE sql STABLE AS $$
    SELECT * FROM queuety.budget b WHERE b.kind = 'group' AND b.name = settings ->> 'concurrency_group'
    UNION ALL
    SELECT * FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = queue_name
$$;

-- The first limit that holds the job back, or NULL. It only reads.
CREATE OR REPLACE FUNCTION queuety.find_refusal(
    job_id bigint, handler text, settings jsonb, budgets queuety.budget[],
    promises queuety.promise[], at timestamptz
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
            + (SELECT count(*) FROM unnest(promises) p WHERE p.held_group = group_name);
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
        IF NOT queuety.fits_budget(budget, job_id, queuety.cost_in(settings), promises) THEN
            RETURN (budget.kind || ' budget', budget.name, NULL)::queuety.refusal;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Takes the job's row, slot, rate entry and cost, all or none. Besides a limit, the refusal can be
-- 'contended' (another claim is deciding on one of its limits) or 'locked' (its row is).
--
-- is_wary: look once without locks. A claim does so from its first refusal on, or thousands of
-- closed limits could fill PostgreSQL's lock table.
CREATE OR REPLACE FUNCTION queuety.admit(
    place queuety.place, queue_name text, handler text, settings jsonb, budgets queuety.budget[],
    promises queuety.promise[], at timestamptz, is_wary boolean
) RETURNS queuety.refusal
LANGUAGE plpgsql AS $$
DECLARE
    window_key CONSTANT text := queuety.rate_key_in(handler, settings);
    span CONSTANT interval := queuety.seconds(settings -> 'rate_window');
    refusal queuety.refusal;
BEGIN
    IF is_wary THEN
        refusal := queuety.find_refusal(place.id, handler, settings, budgets, promises, at);
    END IF;
    IF refusal IS NULL THEN
        IF NOT (queuety.try_lock_limit('group', settings ->> 'concurrency_group')
            AND queuety.try_lock_limit('window', window_key)
            AND queuety.try_lock_limit('queue',
                CASE WHEN (budgets[cardinality(budgets)]).kind = 'queue' THEN queue_name END))
        THEN
            RETURN ('contended', NULL, NULL)::queuety.refusal;
        END IF;
        refusal := queuety.find_refusal(place.id, handler, settings, budgets, promises, at);
    END IF;

    IF refusal IS NULL THEN
        PERFORM FROM queuety.job j WHERE j.ctid = place.row_id AND j.claim IS NULL FOR UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            refusal := ('locked', NULL, NULL)::queuety.refusal;
        ELSIF window_key IS NOT NULL THEN
            PERFORM queuety.enter_window(window_key, span, at);
        END IF;
    ELSIF refusal.reason = 'rate window' THEN
        PERFORM queuety.lengthen_window(window_key, span);
    END IF;

    IF budgets <> '{}' THEN
        PERFORM queuety.update_reservations(place.id, refusal);
    END IF;
    RETURN refusal;
END $$;
