-- What the built-in middleware shares between workers.
--
-- The two functions that lock their job give up after a second. A user's open transaction may be
-- cancelling that job, and the middleware then snoozes it rather than keep its slot.

-- Enters the running job in its handler's window. Returns 0, or the seconds until there is room.
--
-- The claim may have entered the job there already, under another limit. That window then also holds
-- the jobs that are refused here, so a second one counts just those that have passed.
CREATE OR REPLACE FUNCTION queuety.pass_rate_limit(job_id bigint, claim bigint, most int, seconds float8)
RETURNS float8
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    row_id CONSTANT tid := queuety.lock_claimed(job_id, claim);
    span CONSTANT interval := make_interval(secs => seconds);
    job queuety.job;
    settings jsonb;
    claimed queuety.limits;
    passed_key text;
    keys text[];
    cost bigint;
    opens_at timestamptz;
BEGIN
    SELECT * INTO job FROM queuety.job j WHERE j.ctid = row_id;
    settings := queuety.settings_of(job);
    cost := queuety.rate_cost_in(settings);
    SELECT * INTO claimed FROM queuety.limits_of(job.handler, settings);
    passed_key := 'passed ' || job.handler;
    keys := array_remove(ARRAY[passed_key, queuety.window_key(job.handler, NULL)], claimed.window_key);

    PERFORM pg_advisory_xact_lock(queuety.limit_lock_key('window', key)) FROM unnest(keys) key;
    IF cardinality(keys) = 2 OR (claimed.rate_limit, claimed.span) <> (most, span) THEN
        SELECT max(queuety.window_has_room_at(key, most, span, cost, clock_timestamp())) INTO opens_at
        FROM unnest(keys) key;
    END IF;
    IF opens_at IS NULL THEN
        PERFORM queuety.enter_windows(array_agg(key), array_agg(cost), array_agg(span), array_agg(clock_timestamp()))
        FROM unnest(keys) key;
        RETURN 0;
    END IF;
    PERFORM queuety.lengthen_window(key, span) FROM unnest(keys) key;

    -- The job is given this limit as its own. Claims then hold it back, so it is not started again
    -- and again only to be refused.
    IF NOT settings ?| '{rate_limit, rate_key}' THEN
        job.options := coalesce(job.options, '{}') || jsonb_build_object('rate_limit', most, 'rate_window', seconds);
        UPDATE queuety.job j SET options = job.options, lane = queuety.lane_of(j.handler, job.options)
        WHERE j.ctid = row_id;
    END IF;
    RETURN greatest(extract(epoch FROM opens_at - clock_timestamp()), 0.001);
END $$;

-- 0, or the seconds until the handler has had fewer than `most` exceptions in the last `seconds`.
CREATE OR REPLACE FUNCTION queuety.throttle_wait(handler text, most int, seconds float8) RETURNS float8
LANGUAGE sql AS $$
    SELECT greatest(0, extract(epoch FROM queuety.window_opens_at(
        'exceptions ' || handler, most, make_interval(secs => seconds), clock_timestamp()
    ) - clock_timestamp()))::float8
$$;

CREATE OR REPLACE FUNCTION queuety.count_exception(handler text, seconds float8) RETURNS void
LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(queuety.limit_lock_key('window', 'exceptions ' || handler));
    SELECT queuety.enter_window('exceptions ' || handler, make_interval(secs => seconds), clock_timestamp());
$$;

-- A lock lasts as long as the claim that took it, so a crash cannot leave one held.
CREATE OR REPLACE FUNCTION queuety.is_held(lock queuety.lock) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.job j WHERE j.id = lock.job_id AND j.claim = lock.claim);
END $$;

-- With `wait`, a job that is refused and then snoozes is made due when the lock comes free.
CREATE OR REPLACE FUNCTION queuety.try_lock(job_id bigint, claim bigint, key text, wait boolean)
RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
#variable_conflict use_column
DECLARE
    is_taken boolean;
BEGIN
    PERFORM queuety.lock_claimed(try_lock.job_id, try_lock.claim);
    INSERT INTO queuety.lock AS l VALUES (try_lock.key, try_lock.job_id, try_lock.claim)
    ON CONFLICT (key) DO UPDATE SET job_id = excluded.job_id, claim = excluded.claim
    WHERE l.job_id = excluded.job_id OR NOT queuety.is_held(l);
    is_taken := FOUND;
    INSERT INTO queuety.lock_waiter SELECT try_lock.key, try_lock.job_id WHERE wait AND NOT is_taken
    ON CONFLICT DO NOTHING;
    RETURN is_taken;
END $$;

CREATE OR REPLACE FUNCTION queuety.unlock(job_id bigint, claim bigint, key text) RETURNS void
LANGUAGE sql AS $$
    DELETE FROM queuety.lock l WHERE (l.key, l.job_id, l.claim) = (unlock.key, unlock.job_id, unlock.claim);
    SELECT queuety.wake_lock_waiters(ARRAY[unlock.key]);
$$;

-- For each of these locks that is free, makes the first job that waits for it due.
CREATE OR REPLACE FUNCTION queuety.wake_lock_waiters(keys text[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    waiter record;
BEGIN
    FOR waiter IN
        SELECT first.* FROM unnest(keys) AS free (key), LATERAL (
            SELECT next.row_id, pending.* FROM (
                SELECT w.ctid AS row_id, w.job_id FROM queuety.lock_waiter w
                WHERE w.key = free.key ORDER BY w.job_id LIMIT 1000
            ) next, LATERAL (
                SELECT j.id, j.queue FROM queuety.job j WHERE j.id = next.job_id AND j.claim IS NULL
                FOR NO KEY UPDATE SKIP LOCKED) pending
            LIMIT 1) first
        WHERE (SELECT queuety.is_held(l) FROM queuety.lock l WHERE l.key = free.key) IS NOT true
    LOOP
        DELETE FROM queuety.lock_waiter w WHERE w.ctid = waiter.row_id;
        UPDATE queuety.job j SET available_at = least(j.available_at, clock_timestamp())
        WHERE j.id = waiter.id;
        PERFORM queuety.note_arrivals(ARRAY[waiter.id]);
        PERFORM queuety.announce(waiter.queue);
    END LOOP;
END $$;

-- Nobody unlocks a lock whose holder has crashed. So each heartbeat looks at the next 200 locks that
-- jobs wait for.
CREATE OR REPLACE FUNCTION queuety.sweep_lock_waiters() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    keys text[] := '{}';
    latest text;
BEGIN
    IF NOT queuety.try_lock_sweeps() THEN
        RETURN;
    END IF;
    latest := coalesce(queuety.swept_to('lock keys'), '');
    WHILE cardinality(keys) < 200 LOOP
        SELECT w.key INTO latest FROM queuety.lock_waiter w WHERE w.key > latest ORDER BY w.key LIMIT 1;
        EXIT WHEN NOT FOUND;
        keys := keys || latest;
    END LOOP;
    PERFORM queuety.wake_lock_waiters(keys);
    PERFORM queuety.move_sweep('lock keys', latest);
END $$;
