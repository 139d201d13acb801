-- Deleting, a step at a time, what nothing needs any more.

CREATE OR REPLACE FUNCTION queuety.set_retention(keep interval) RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.refuse(format('retention must be from 0 to 1000 years, got %L', keep))
    WHERE keep IS NULL OR keep NOT BETWEEN '0' AND '1000 years';
    UPDATE queuety.installation SET retention = keep WHERE retention <> keep;
$$;

-- Deletes the window's expired entries, at most `most` of them from `oldest` on. Returns how many.
CREATE OR REPLACE FUNCTION queuety.trim_entries(window_key text, oldest bigint, most int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    removed int;
BEGIN
    DELETE FROM queuety.rate_entry e
    WHERE e.key = window_key AND e.number >= oldest AND e.number < coalesce((
        SELECT live.number FROM queuety.rate_entry live
        WHERE live.key = window_key AND live.number >= oldest AND live.number < oldest + most
            -- The span is read anew, since a refused job may have lengthened it during this sweep.
            AND now() <= live.taken_at
                + (SELECT w.longest FROM queuety.rate_window w WHERE w.key = window_key)
        ORDER BY live.number LIMIT 1), oldest + most);
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed;
END $$;

-- One step of a sweep over the rate windows, which deletes expired entries and empty windows.
-- Returns the work done, in rows. That is at least `most` if the sweep has further to go.
CREATE OR REPLACE FUNCTION queuety.trim_windows(most int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    -- Deleting a window takes an advisory lock, and PostgreSQL's lock table has room for only a few
    -- thousand. So it counts as more work.
    work_to_delete CONSTANT int := 10;
    began_after CONSTANT text :=
        coalesce((SELECT s.last_key FROM queuety.sweep s WHERE s.name = 'rate windows'), '');
    swept_to text := began_after;
    visited record;
    removed int;
    work int := 0;
BEGIN
    FOR visited IN
        SELECT w.key, w.last_number, oldest.number AS oldest,
            coalesce(oldest.taken_at + w.longest < now(), true) AS has_expired
        FROM queuety.rate_window w LEFT JOIN LATERAL (
            SELECT e.number, e.taken_at FROM queuety.rate_entry e
            WHERE e.key = w.key ORDER BY e.number LIMIT 1) oldest ON true
        WHERE w.key > began_after ORDER BY w.key LIMIT most
    LOOP
        IF visited.has_expired THEN
            removed := queuety.trim_entries(visited.key, visited.oldest, most - work);
            work := work + removed;
            EXIT WHEN work >= most;  -- it may have more, so the next step starts with this window

            -- A window with no entries left is deleted, unless a claim has entered it after all.
            -- The lock shows that no claim is doing so now. An unchanged last_number shows that
            -- none has since we read the window.
            IF visited.oldest IS NULL OR visited.oldest + removed > visited.last_number THEN
                work := work + work_to_delete;
                IF queuety.try_lock_limit('window', visited.key) THEN
                    DELETE FROM queuety.rate_window w
                    WHERE w.key = visited.key AND w.last_number = visited.last_number;
                END IF;
            END IF;
        END IF;
        work := work + 1;
        swept_to := visited.key;
        EXIT WHEN work >= most;
    END LOOP;

    IF work < most THEN
        swept_to := '';  -- the sweep is complete, and the next one starts from the beginning
    END IF;
    INSERT INTO queuety.sweep SELECT 'rate windows', swept_to WHERE swept_to <> began_after
    ON CONFLICT (name) DO UPDATE SET last_key = excluded.last_key;
    RETURN work;
END $$;

-- One short step of housekeeping. Returns the seconds until the next is due.
CREATE OR REPLACE FUNCTION queuety.maintain() RETURNS float8
LANGUAGE plpgsql AS $$
DECLARE
    step CONSTANT int := 5000;
    retention CONSTANT interval := (SELECT i.retention FROM queuety.installation i);
    work bigint;
BEGIN
    IF pg_try_advisory_xact_lock(1903519097, 4) THEN  -- otherwise another worker is doing it
        work := queuety.forget(ARRAY(
            SELECT h.ctid FROM queuety.history h
            WHERE h.status <> 'buried' AND h.finished_at < now() - retention
            ORDER BY h.finished_at LIMIT step FOR UPDATE SKIP LOCKED));

        DELETE FROM queuety.batch b WHERE b.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.batch old
            WHERE old.finished_at < now() - retention AND (old.buried = 0 OR NOT EXISTS (
                SELECT FROM queuety.history h
                WHERE h.id BETWEEN old.first_job_id AND old.last_job_id AND h.batch_id = old.id OFFSET 0))
            FOR UPDATE SKIP LOCKED));
        DELETE FROM queuety.lock l WHERE l.ctid = ANY (ARRAY(
            SELECT dead.ctid FROM queuety.lock dead WHERE NOT queuety.is_held(dead)
            FOR UPDATE SKIP LOCKED));
        DELETE FROM queuety.lock_waiter w
        WHERE (SELECT true FROM queuety.job j WHERE j.id = w.job_id) IS NULL;
        -- These are kept for children whose dispatch had not committed when their parent was purged.
        -- No such transaction is expected to stay open for a day.
        DELETE FROM queuety.purged_failure p WHERE p.purged_at < now() - interval '1 day';
        -- This catches jobs that had not committed when their handler was first published.
        PERFORM queuety.route_waiting_jobs(now() - interval '10 minutes');
        -- This comes last, since claims cannot use a window that it deletes until we commit.
        work := greatest(work, queuety.trim_windows(step));
    END IF;
    RETURN CASE WHEN work >= step THEN 0.05
        ELSE extract(epoch FROM greatest(least(retention, '15 s'), '1 s')) END;
END $$;
