-- Sliding rate windows. The units that a window has given out are numbered without gaps, and each claim
-- adds one entry for all of its units. The oldest entry that still counts and the newest then say how
-- many are in use, however large the limit is.

-- The number of the last unit given out, and how many count at `at`. There is no row if none does.
CREATE OR REPLACE FUNCTION queuety.window_usage(window_key text, span interval, at timestamptz)
RETURNS TABLE (last_number bigint, used bigint)
LANGUAGE sql STABLE AS $$
    SELECT newest.number, newest.number - oldest.number + oldest.units
    FROM (
        SELECT e.number, e.units FROM queuety.rate_entry e
        WHERE e.key = window_key COLLATE "C" AND e.taken_at > at - span
        ORDER BY e.taken_at, e.number LIMIT 1
    ) oldest, (
        SELECT e.number FROM queuety.rate_entry e WHERE e.key = window_key ORDER BY e.number DESC LIMIT 1
    ) newest
$$;

-- When the window next has room for so many units, or NULL if it has at `at`. More units than the
-- whole limit fit once it is empty.
CREATE OR REPLACE FUNCTION queuety.window_has_room_at(
    window_key text, most int, span interval, wanted bigint, at timestamptz
) RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT blocking.taken_at + span FROM queuety.window_usage(window_key, span, at) w, LATERAL (
            SELECT e.taken_at FROM queuety.rate_entry e
            WHERE e.key = window_key AND e.number >= w.last_number - greatest(most - wanted, 0)
            ORDER BY e.number LIMIT 1) blocking
        WHERE w.used + wanted > most);
END $$;

CREATE OR REPLACE FUNCTION queuety.window_opens_at(
    window_key text, most int, span interval, at timestamptz
) RETURNS timestamptz
LANGUAGE sql AS $$
    SELECT queuety.window_has_room_at(window_key, most, span, 1, at)
$$;

-- Adds an entry to each window. The arrays are parallel, and may name a window more than once. The
-- caller must hold the windows' advisory locks.
--
-- Times never go back within a window. An empty one starts at a number from the clock, which is above
-- any dead entries that an old snapshot keeps.
CREATE OR REPLACE FUNCTION queuety.enter_windows(keys text[], costs bigint[], spans interval[], times timestamptz[])
RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH taken AS MATERIALIZED (
        SELECT t.key, sum(t.cost) AS cost, max(t.span) AS span, max(t.at) AS at
        FROM unnest(keys, costs, spans, times) t (key, cost, span, at) GROUP BY t.key
    ), lengthened AS (
        INSERT INTO queuety.rate_window AS w SELECT t.key, 0, t.span FROM taken t
        WHERE (SELECT known.longest >= t.span FROM queuety.rate_window known WHERE known.key = t.key) IS NOT true
        ON CONFLICT (key) DO UPDATE SET longest = excluded.longest
    )
    INSERT INTO queuety.rate_entry (key, number, taken_at, units)
    SELECT t.key, coalesce(newest.number, queuety.new_token()) + t.cost, greatest(t.at, newest.taken_at), t.cost
    FROM taken t LEFT JOIN LATERAL (
        SELECT e.number, e.taken_at FROM queuety.rate_entry e WHERE e.key = t.key ORDER BY e.number DESC LIMIT 1
    ) newest ON true;
END $$;

CREATE OR REPLACE FUNCTION queuety.enter_window(window_key text, span interval, at timestamptz)
RETURNS void
LANGUAGE sql AS $$
    SELECT queuety.enter_windows(ARRAY[window_key], '{1}', ARRAY[span], ARRAY[at])
$$;

-- Records that the window has refused a job with this span. Entries are kept for the longest span that
-- any job has asked about, so those which refuse it are not deleted too soon. A window that has
-- closed lately gives nothing ahead; see units_ahead.
CREATE OR REPLACE FUNCTION queuety.lengthen_window(window_key text, span interval) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.rate_window w
    WHERE w.key = window_key AND (w.longest < span OR (w.closed_at > now() - interval '10 s') IS NOT true);
    IF FOUND AND queuety.try_lock_limit('window', window_key) THEN
        UPDATE queuety.rate_window w SET longest = greatest(w.longest, span), closed_at = now()
        WHERE w.key = window_key;
    END IF;
END $$;

-- How many units a claim may take for jobs that have no free slot yet.
--
-- Such jobs start within the time that their worker has promised, or not at all. Their entry is dated
-- that much later, so starts cannot exceed the limit. That wastes room, as does a job that is handed
-- back. So only a window that is far from closing gives any, and a long one, which is slow to get such
-- units back, gives very few.
CREATE OR REPLACE FUNCTION queuety.units_ahead(window_key text, most int, span interval, used bigint)
RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (SELECT w.closed_at FROM queuety.rate_window w WHERE w.key = window_key)
        + span + interval '1 min' > now() THEN 0
        ELSE least(most / 2 - used, most / CASE WHEN span <= '10 s' THEN 20 ELSE 1000 END) END
$$;
