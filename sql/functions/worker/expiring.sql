-- Cancelling the jobs that have expired, by a sweep over queuety.expiry in order of time. Heartbeats take a step
-- of it, since they come whatever a worker is doing. So do exchanges and maintain(), when there is work.
--
-- As a rule a step starts from the front, and leaves nothing that is due. But the front may hold a million jobs
-- that a user has locked, or dead entries that an old snapshot keeps. The sweep then stays where it has got to,
-- and takes later deadlines from there. It starts a new lap after 20 times as long as it wasted on the last.

CREATE OR REPLACE FUNCTION queuety.expiry_sweep_state() RETURNS SETOF queuety.expiry_sweep
LANGUAGE sql STABLE AS $$
    SELECT coalesce(s.step, 0), coalesce(s.reached_at, '-infinity'), coalesce(s.reached_id, 0), s.next_step_at,
        s.restart_at, coalesce(s.wasted, '0'), coalesce(s.has_skipped, false)
    FROM (SELECT) one_row LEFT JOIN (SELECT * FROM queuety.expiry_sweep ORDER BY step DESC LIMIT 1) s ON true
$$;

-- The scan ends at the present, so the dead entries of jobs that met a far deadline cost it nothing.
CREATE OR REPLACE FUNCTION queuety.due_expiries(after_at timestamptz, after_id bigint, most int)
RETURNS SETOF queuety.expiry
LANGUAGE sql STABLE AS $$
    SELECT e.* FROM queuety.expiry e
    WHERE (e.due_at, e.job_id) > (after_at, after_id) AND e.due_at <= statement_timestamp()
    ORDER BY e.due_at, e.job_id LIMIT most
$$;

-- When an exchange should take the next step, or NULL. Future deadlines and locked jobs count only once their
-- time has come, so that `flush` does not wait for them.
CREATE OR REPLACE FUNCTION queuety.next_expiry_step() RETURNS SETOF timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce(s.next_step_at, CASE WHEN s.has_skipped AND s.restart_at <= statement_timestamp()
        THEN s.restart_at ELSE (SELECT e.due_at FROM queuety.due_expiries(s.reached_at, s.reached_id, 1) e) END)
    FROM queuety.expiry_sweep_state() s
$$;

-- Whether there may be pending jobs that have expired.
CREATE OR REPLACE FUNCTION queuety.is_expiry_behind() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT s.has_skipped FROM queuety.expiry_sweep_state() s)
        OR (SELECT * FROM queuety.next_expiry_step()) IS NOT NULL;
END $$;

-- Cancels those of these jobs that have expired, until it has had 8 MiB of payloads. Returns how many of the
-- list it has dealt with, and how many of those were locked.
CREATE OR REPLACE FUNCTION queuety.cancel_expired(job_ids bigint[], OUT visited int, OUT skipped int)
LANGUAGE plpgsql AS $$
DECLARE
    most_bytes CONSTANT int := 8 * 1024 * 1024;
    began CONSTANT timestamptz := clock_timestamp();
    expired_ids bigint[];
    other_ids bigint[];  -- they are running, have gone, or have been renewed
BEGIN
    SELECT count(*), count(*) FILTER (WHERE v.is_locked), array_agg(v.id) FILTER (WHERE v.has_expired),
        array_agg(v.id) FILTER (WHERE NOT v.is_locked AND v.has_expired IS NOT true)
    INTO visited, skipped, expired_ids, other_ids FROM (
        SELECT listed.id, held.has_expired,
            held.has_expired IS NULL AND (SELECT true FROM queuety.job j WHERE j.id = listed.id) IS NOT NULL AS is_locked,
            sum(held.payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) - held.payload_bytes AS bytes_before,
            sum(held.payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) AS bytes
        FROM unnest(job_ids) listed (id) LEFT JOIN LATERAL (
            SELECT j.claim IS NULL AND queuety.is_past_deadline(j.options) AS has_expired, j.payload_bytes
            FROM queuety.job j WHERE j.id = listed.id FOR UPDATE SKIP LOCKED) held ON true
    ) v WHERE coalesce(v.bytes_before, v.bytes, 0) < most_bytes;

    IF other_ids IS NOT NULL THEN  -- a job that has been renewed keeps the row for its new deadline
        DELETE FROM queuety.expiry e WHERE e.job_id = ANY (other_ids) AND e.due_at <= began;
    END IF;
    PERFORM queuety.cancel_step(expired_ids, 2 * cardinality(expired_ids) + 500) WHERE expired_ids IS NOT NULL;
END $$;

-- One step. Returns whether more jobs are due. With spares_claim, it leaves a new lap over nothing but dead
-- entries to the heartbeats.
CREATE OR REPLACE FUNCTION queuety.expire_jobs(spares_claim boolean = false) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 1000;
    began CONSTANT timestamptz := clock_timestamp();
    old queuety.expiry_sweep;
    new queuety.expiry_sweep;
    due queuety.expiry[];
    scan_time interval;
    visited int := 0;
    skipped int := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(1903519097, 6) THEN
        RETURN false;
    END IF;
    SELECT * INTO old FROM queuety.expiry_sweep_state();
    new := old;
    IF old.next_step_at IS NULL AND old.restart_at <= began AND (old.has_skipped OR NOT spares_claim) THEN
        new := (old.step, '-infinity', 0, NULL, NULL, '0', false);
    END IF;

    scan_time := began - clock_timestamp();
    due := ARRAY(SELECT e FROM queuety.due_expiries(new.reached_at, new.reached_id, most) e);
    scan_time := scan_time + (clock_timestamp() - began);
    IF due <> '{}' THEN
        SELECT * INTO visited, skipped FROM queuety.cancel_expired(ARRAY(SELECT e.job_id FROM unnest(due) e));
    END IF;
    -- Only the work that a new lap would repeat counts.
    IF new.restart_at IS NULL THEN
        new.wasted := new.wasted + CASE WHEN scan_time >= '2 ms' AND (old.next_step_at IS NULL OR scan_time >= '20 ms')
            THEN scan_time ELSE '0' END + (clock_timestamp() - began) * skipped / most;
    END IF;
    new.has_skipped := new.has_skipped OR skipped > 0;

    IF visited = most OR visited < cardinality(due) THEN
        new.reached_at := (due[visited]).due_at;
        new.reached_id := (due[visited]).job_id;
        -- Exchanges spend at most a quarter of their time on this.
        new.next_step_at := clock_timestamp() + least(3 * (clock_timestamp() - began), '250 ms');
        PERFORM queuety.announce(NULL) WHERE old.next_step_at IS NULL;
    ELSIF new.has_skipped OR new.wasted > '0' THEN
        -- A dispatch that has yet to commit may have a row that is due, and it would wait for the next lap if we
        -- went past it. So we go no further than we must: past dead entries, or else past locked jobs.
        IF scan_time >= '2 ms' THEN
            new.reached_at := statement_timestamp();
            new.reached_id := 9223372036854775807;
        ELSIF skipped > 0 THEN
            new.reached_at := (due[visited]).due_at;
            new.reached_id := (due[visited]).job_id;
        END IF;
        new.next_step_at := NULL;
        new.restart_at := coalesce(new.restart_at, clock_timestamp() + greatest(20 * new.wasted, '250 ms'));
    ELSE
        new := (old.step, '-infinity', 0, NULL, NULL, '0', false);
    END IF;

    IF new IS DISTINCT FROM old THEN
        new.step := old.step + 1;
        DELETE FROM queuety.expiry_sweep s WHERE s.step = old.step;
        INSERT INTO queuety.expiry_sweep VALUES (new.*);
    END IF;
    RETURN new.next_step_at IS NOT NULL;
END $$;

-- A heartbeat's share. A step leaves descendants as edges to settle, and a worker whose slots are all taken makes
-- no exchange that would do that. The rounds end early enough for the heartbeat to renew its leases in time.
CREATE OR REPLACE FUNCTION queuety.expire_with_descendants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
BEGIN
    PERFORM queuety.expire_jobs();
    FOR round IN 1 .. 5 LOOP
        EXIT WHEN NOT queuety.settle_some_edges() OR clock_timestamp() > began + '250 ms';
    END LOOP;
END $$;
