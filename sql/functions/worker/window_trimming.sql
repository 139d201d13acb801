-- Deleting the entries of rate windows that no longer count, and the windows that are empty.

-- Deletes the window's expired entries, at most `most` of them. Returns how many.
CREATE OR REPLACE FUNCTION queuety.trim_entries(window_key text, most int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    removed int;
BEGIN
    DELETE FROM queuety.rate_entry e WHERE e.ctid = ANY (ARRAY(
        SELECT old.ctid FROM queuety.rate_entry old
        WHERE old.key = window_key COLLATE "C"
            -- The span is read anew, since a refused job may have lengthened it during this sweep.
            AND old.taken_at < now() - (SELECT w.longest FROM queuety.rate_window w WHERE w.key = window_key)
        ORDER BY old.taken_at, old.number LIMIT most));
    GET DIAGNOSTICS removed = ROW_COUNT;
    RETURN removed;
END $$;

CREATE OR REPLACE FUNCTION queuety.has_entries(window_key text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT true FROM queuety.rate_entry e WHERE e.key = window_key COLLATE "C"
        ORDER BY e.taken_at DESC LIMIT 1) IS NOT NULL;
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
        SELECT w.key, coalesce(oldest.taken_at + w.longest < now(), true) AS has_expired
        FROM queuety.rate_window w LEFT JOIN LATERAL (
            SELECT e.taken_at FROM queuety.rate_entry e
            WHERE e.key = w.key COLLATE "C" ORDER BY e.taken_at LIMIT 1) oldest ON true
        WHERE w.key > began_after ORDER BY w.key LIMIT most
    LOOP
        IF visited.has_expired THEN
            removed := queuety.trim_entries(visited.key, most - work);
            work := work + removed;
            EXIT WHEN work >= most;  -- it may have more, so the next step starts with this window

            -- A window with no entries left is deleted, unless a claim has entered it after all. The
            -- lock shows that no claim is doing so now, and a second look that none has meanwhile.
            IF NOT queuety.has_entries(visited.key) THEN
                work := work + work_to_delete;
                IF queuety.try_lock_limit('window', visited.key) THEN
                    DELETE FROM queuety.rate_window w
                    WHERE w.key = visited.key AND NOT queuety.has_entries(visited.key);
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
