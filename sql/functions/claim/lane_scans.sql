-- Finding the next ready jobs through the job_ready index. base/lanes.sql says what a lane is.

-- A position before every job of a lane.
CREATE OR REPLACE FUNCTION queuety.lane_start() RETURNS queuety.lane_entry
LANGUAGE sql IMMUTABLE AS $$
    SELECT ('-infinity', 0, NULL, NULL)::queuety.lane_entry
$$;

-- The next jobs of these lanes, merged in order. The planner inlines it into its caller's query, where
-- it costs one index descent for each lane.
CREATE OR REPLACE FUNCTION queuety.next_in_lanes(
    queue_name text, level int, lanes bigint[], after queuety.lane_entry, due_by timestamptz, most int
) RETURNS SETOF queuety.lane_entry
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
