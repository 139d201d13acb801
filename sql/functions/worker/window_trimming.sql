-- Deleting the entries of rate windows that no longer count, and the windows that are empty.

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
    began_after CONSTANT text := coalesce(queuety.swept_to('rate windows'), '');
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

    PERFORM queuety.move_sweep('rate windows', CASE WHEN work >= most THEN swept_to END);
    RETURN work;
END $$;
