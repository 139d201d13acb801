-- Within a queue and priority, ready jobs stand in lanes, in order of due time and id. All jobs of
-- a lane have the same handler and the same limits, so what holds back the first holds back the
-- rest, and a claim passes over a closed limit or an unknown handler in one step.
--
-- A lane is a hash. Jobs with limits of their own have negative ones, which a claim finds by
-- walking the index; the others are in their handler's lane, which a claim can work out.

CREATE OR REPLACE FUNCTION queuety.handler_lane(handler text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(handler COLLATE "C", 0) & 4611686018427387903
$$;

CREATE OR REPLACE FUNCTION queuety.lane_for(handler text, options jsonb) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN options ?| '{concurrency_group, concurrency_limit, rate_key, rate_limit}'
        THEN -1 - queuety.handler_lane(jsonb_build_array(
            handler, options -> 'concurrency_group', options -> 'concurrency_limit',
            options -> 'rate_key', options -> 'rate_limit', options -> 'rate_window')::text)
        ELSE queuety.handler_lane(handler) END
$$;

CREATE OR REPLACE FUNCTION queuety.lane_start() RETURNS queuety.place
LANGUAGE sql IMMUTABLE AS $$
    SELECT ('-infinity', 0, NULL, NULL)::queuety.place
$$;

-- The next jobs of these lanes, merged. Callers inline it: one index descent for each lane.
CREATE OR REPLACE FUNCTION queuety.next_in_lanes(
    queue_name text, level int, lanes bigint[], after queuety.place, due_by timestamptz, most int
) RETURNS SETOF queuety.place
LANGUAGE sql STABLE AS $$
    SELECT next.* FROM unnest(lanes) AS wanted (lane), LATERAL (
        SELECT j.available_at, j.id, j.ctid, j.payload_bytes FROM queuety.job j
        WHERE j.claim IS NULL AND j.waiting_for = 0
            AND j.queue = queue_name AND j.priority = level AND j.lane = wanted.lane
            AND (j.available_at, j.id) > ((after).available_at, (after).id)
            AND j.available_at <= due_by
        ORDER BY j.available_at, j.id LIMIT most
    ) next
    ORDER BY next.available_at, next.id LIMIT most
$$;

-- The first lane after this one that has a ready job, due or not.
CREATE OR REPLACE FUNCTION queuety.next_lane(queue_name text, level int, after bigint, highest bigint)
RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT j.lane FROM queuety.job j
    WHERE j.claim IS NULL AND j.waiting_for = 0
        AND j.queue = queue_name AND j.priority = level AND j.lane > after AND j.lane <= highest
    ORDER BY j.lane LIMIT 1
$$;

-- The queues that have a ready job, due or not: one index descent for each.
CREATE OR REPLACE FUNCTION queuety.ready_queues() RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    queues text[] := '{}';
    latest text := '';
BEGIN
    LOOP
        SELECT j.queue INTO latest FROM queuety.job j
        WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue > latest ORDER BY j.queue LIMIT 1;
        EXIT WHEN NOT FOUND;
        queues := queues || latest;
    END LOOP;
    RETURN queues;
END $$;

-- Claimed jobs leave dead index entries at the front of their lanes until VACUUM, which an old
-- snapshot can hold off for hours. A scan from the front that turns out slow therefore leaves a
-- bookmark in the worker's cursor, good for 20 times as long as the scan took. That caps such
-- scans at a twentieth of the time, and jobs that land behind the bookmark wait no longer.
CREATE OR REPLACE FUNCTION queuety.move_bookmark(
    cursor jsonb, key text, value jsonb, scanned_from jsonb, scan_began timestamptz
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    took CONSTANT interval := clock_timestamp() - scan_began;
BEGIN
    RETURN CASE
        WHEN scanned_from IS NOT NULL THEN jsonb_set(cursor, ARRAY['bookmarks', key, 'value'], value)
        WHEN took < '2 ms' THEN cursor #- ARRAY['bookmarks', key]
        ELSE jsonb_set(cursor, ARRAY['bookmarks', key], jsonb_build_object(
            'value', value, 'until', clock_timestamp() + least(took * 20, '5 s')))
    END;
END $$;

CREATE OR REPLACE FUNCTION queuety.bookmarked(cursor jsonb, key text, at timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (cursor -> 'bookmarks' -> key ->> 'until')::timestamptz > at
        THEN cursor -> 'bookmarks' -> key -> 'value' END
$$;
