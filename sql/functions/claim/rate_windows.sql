-- Sliding rate windows. Each claim adds an entry, and a window's entries are numbered without gaps.
-- To learn whether `most` of them lie within a span of time, it is then enough to read the entry
-- `most` places back, however large `most` is.

-- When the window next has room, or NULL if it has room at `at`.
CREATE OR REPLACE FUNCTION queuety.window_opens_at(
    window_key text, most int, span interval, at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT e.taken_at + span FROM queuety.rate_entry e
        WHERE e.key = window_key AND e.taken_at + span > at AND e.number =
            (SELECT w.last_number - most + 1 FROM queuety.rate_window w WHERE w.key = window_key));
END $$;

-- Adds an entry. The caller must hold the window's advisory lock.
CREATE OR REPLACE FUNCTION queuety.enter_window(window_key text, span interval, at timestamptz)
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH counted AS (
        INSERT INTO queuety.rate_window AS w VALUES (window_key, 1, span)
        ON CONFLICT (key) DO UPDATE
        SET last_number = w.last_number + 1, longest = greatest(w.longest, span)
        RETURNING w.last_number
    )
    INSERT INTO queuety.rate_entry SELECT window_key, c.last_number, at FROM counted c;
END $$;

-- Entries are kept for the longest span that any job has asked about. This records the span of a job
-- that was refused, so that the entries which refuse it are not deleted too soon.
CREATE OR REPLACE FUNCTION queuety.lengthen_window(window_key text, span interval) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.rate_window w WHERE w.key = window_key AND w.longest < span;
    IF FOUND AND queuety.try_lock_limit('window', window_key) THEN
        UPDATE queuety.rate_window w SET longest = greatest(w.longest, span) WHERE w.key = window_key;
    END IF;
END $$;
