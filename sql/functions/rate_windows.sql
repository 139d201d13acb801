-- Sliding windows. A window's entries are numbered, so "are there `most` entries within `span`?"
-- is one look at the entry `most` places back, however large `most` is.

CREATE OR REPLACE FUNCTION queuety.rate_key_in(handler text, settings jsonb) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN settings ? 'rate_limit'
        THEN coalesce('key ' || (settings ->> 'rate_key'), 'handler ' || handler) END
$$;

-- When the window next has room, or NULL if it has at that time.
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

-- The caller holds the window's lock.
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

-- A job that waits on a longer span than any before it needs the entries kept for as long.
CREATE OR REPLACE FUNCTION queuety.lengthen_window(window_key text, span interval) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.rate_window w WHERE w.key = window_key AND w.longest < span;
    IF FOUND AND queuety.try_lock_limit('window', window_key) THEN
        UPDATE queuety.rate_window w SET longest = greatest(w.longest, span) WHERE w.key = window_key;
    END IF;
END $$;

-- Returns how many entries it removed. A window goes with its last entry.
CREATE OR REPLACE FUNCTION queuety.trim_windows(most int) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    keys text[];
BEGIN
    WITH removed AS (
        DELETE FROM queuety.rate_entry e WHERE e.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.rate_window w, LATERAL (
                SELECT o.ctid, o.taken_at FROM queuety.rate_entry o
                WHERE o.key = w.key ORDER BY o.number LIMIT most) old
            WHERE old.taken_at + w.longest < now() LIMIT most))
        RETURNING e.key
    )
    SELECT coalesce(array_agg(r.key), '{}') INTO keys FROM removed r;

    DELETE FROM queuety.rate_window w WHERE w.key = ANY (ARRAY(
        SELECT idle.key FROM queuety.rate_window idle
        WHERE (SELECT true FROM queuety.rate_entry e
               WHERE e.key = idle.key AND e.number = idle.last_number) IS NULL
        FOR UPDATE SKIP LOCKED));
    RETURN cardinality(keys);
END $$;
