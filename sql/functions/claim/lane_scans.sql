-- Finding the next ready jobs through the job_ready index. base/lanes.sql says what a lane is.

-- A position before every job of a lane.
CREATE OR REPLACE FUNCTION queuety.lane_start() RETURNS queuety.lane_entry
LANGUAGE sql IMMUTABLE AS $$
    SELECT ('-infinity', 0, NULL, NULL)::queuety.lane_entry
$$;

CREATE OR REPLACE FUNCTION queuety.just_before(available_at timestamptz, id bigint) RETURNS queuety.lane_entry
LANGUAGE sql IMMUTABLE AS $$
    SELECT (available_at, id - 1, NULL, NULL)::queuety.lane_entry
$$;

-- The next jobs of these lanes, merged in order. The planner inlines it into its caller's query, where
-- it costs one index descent for each lane. `expired` has the notes of expired_jobs.sql.
CREATE OR REPLACE FUNCTION queuety.next_in_lanes(
    queue_name text, level int, lanes bigint[], after queuety.lane_entry, due_by timestamptz, most int,
    expired jsonb = NULL
) RETURNS SETOF queuety.lane_entry
LANGUAGE sql STABLE AS $$
    SELECT next.* FROM unnest(lanes) AS wanted (lane), LATERAL (
        SELECT CASE WHEN expired IS NULL THEN after
            ELSE queuety.past_expired(expired, queue_name, level, wanted.lane, after) END
    ) own (start), LATERAL (
        SELECT j.available_at, j.id, j.ctid, j.payload_bytes FROM queuety.job j
        WHERE j.claim IS NULL AND j.waiting_for = 0
            AND j.queue = queue_name AND j.priority = level AND j.lane = wanted.lane
            AND (j.available_at, j.id) > ((own.start).available_at, (own.start).id)
            AND j.available_at <= due_by
        ORDER BY j.available_at, j.id LIMIT most
    ) next
    ORDER BY next.available_at, next.id LIMIT most
$$;

-- The same for one lane, due or not. It needs no sort.
CREATE OR REPLACE FUNCTION queuety.next_in_lane(
    queue_name text, level int, number bigint, after queuety.lane_entry, most int
) RETURNS TABLE (available_at timestamptz, id bigint, row_id tid, payload_bytes int, handler text, options jsonb)
LANGUAGE sql STABLE AS $$
    SELECT j.available_at, j.id, j.ctid, j.payload_bytes, j.handler, j.options FROM queuety.job j
    WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = queue_name AND j.priority = level AND j.lane = number
        AND (j.available_at, j.id) > ((after).available_at, (after).id)
    ORDER BY j.available_at, j.id LIMIT most
$$;

-- The last lane in this range that has a ready job, due or not. The scan goes backwards, away from the
-- dead entries that claims leave at the front of a lane.
CREATE OR REPLACE FUNCTION queuety.last_lane(queue_name text, level int, lowest bigint, highest bigint)
RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT j.lane FROM queuety.job j
    WHERE j.claim IS NULL AND j.waiting_for = 0
        AND j.queue = queue_name AND j.priority = level AND j.lane BETWEEN lowest AND highest
    ORDER BY j.lane DESC LIMIT 1
$$;

-- A row if there may be a job with limits of its own. An empty lane stays in the directory for a while,
-- so this seldom has to pass the dead entries that its jobs have left.
CREATE OR REPLACE FUNCTION queuety.any_limited_lane(queue_name text, level int) RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    (SELECT l.lane FROM queuety.lane l WHERE l.gate IS NULL AND l.queue = queue_name AND l.priority = level
     ORDER BY l.handler_lane DESC, l.turn_at DESC LIMIT 1)
    UNION ALL
    SELECT * FROM queuety.last_lane(queue_name, level, -9223372036854775807, -1)
$$;
