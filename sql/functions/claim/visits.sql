-- Looking at a batch of lanes, in two statements. The first locks their rows and their limits. The
-- second has a newer snapshot, and so counts what the last holders of those locks have claimed.

-- The next open lanes of these handlers, in turn.
CREATE OR REPLACE FUNCTION queuety.next_turns(
    queue_name text, level int, handler_lanes bigint[], after queuety.turn, until timestamptz, most int
) RETURNS SETOF queuety.turn
LANGUAGE sql STABLE AS $$
    SELECT next.* FROM unnest(handler_lanes) AS own (lane), LATERAL (
        SELECT l.ctid, l.turn_at, l.first_at, l.first_id FROM queuety.lane l
        WHERE l.gate IS NULL AND l.queue = queue_name AND l.priority = level AND l.handler_lane = own.lane
            AND (l.turn_at, l.first_id) > ((after).turn_at, (after).first_id) AND l.turn_at <= until
        ORDER BY l.turn_at, l.first_id LIMIT most
    ) next
    ORDER BY next.turn_at, next.first_id LIMIT most
$$;

-- Locks those of the lanes that no other claim has. Each gets one of these states:
--
--   ready      Its limits are locked.
--   idle       It had no job that is due, so its limits are not.
--   plain      It is the lane of a handler that no longer has limits.
--   contended  Another claim has locked one of its limits.
--   full       Its group is full, and has not been for long. Only with looks_first, which spares the
--              locks of thousands of such groups.
CREATE OR REPLACE FUNCTION queuety.lock_lanes(
    round queuety.claim_round, queue_name text, level int, row_ids tid[], looks_first boolean
) RETURNS queuety.visit[]
LANGUAGE plpgsql AS $$
DECLARE
    published CONSTANT jsonb := round.published;
    plain_lanes CONSTANT bigint[] := round.plain_lanes;
    at CONSTANT timestamptz := round.at;
    notes CONSTANT jsonb := coalesce(round.cursor -> 'passing' -> 'notes', round.cursor -> 'locked' -> 'notes');
BEGIN
    RETURN ARRAY(
        SELECT (l.row_id, l.lane, l.handler_lane, l.turn_at, l.waiting_since, l.first_at, l.first_id, l.start, CASE
            WHEN l.lane >= 0 AND l.lane = ANY (plain_lanes) THEN 'plain'
            WHEN (head.available_at <= at) IS NOT true THEN 'idle'
            WHEN looks_first AND l.waiting_since > at - interval '1 s' AND (head.limits).group_limit <= (
                SELECT count(*) FROM (SELECT) one LEFT JOIN queuety.listed_jobs(head.group_key) listed (ids) ON true,
                    queuety.running_in_group((head.limits).group_name, listed.ids))
                THEN 'full'
            WHEN pg_try_advisory_xact_lock(head.group_key) IS NOT false
                AND pg_try_advisory_xact_lock(head.window_lock_key) IS NOT false THEN 'ready'
            ELSE 'contended' END,
            head.handler, head.group_key, head.window_lock_key, head.limits)::queuety.visit
        FROM unnest(row_ids) wanted (row_id) CROSS JOIN LATERAL (
            SELECT own.ctid AS row_id, own.*, CASE WHEN notes IS NULL
                THEN (own.first_at, own.first_id - 1, NULL, NULL)::queuety.lane_entry
                ELSE greatest((own.first_at, own.first_id - 1, NULL, NULL)::queuety.lane_entry,
                    queuety.noted_position(notes, queuety.lane_note_key(queue_name, level, own.lane))) END AS start
            FROM queuety.lane own WHERE own.ctid = wanted.row_id FOR UPDATE SKIP LOCKED OFFSET 0
        ) l LEFT JOIN LATERAL (
            SELECT j.available_at, j.handler, limits, queuety.limit_lock_key('group', limits.group_name) AS group_key,
                queuety.limit_lock_key('window', limits.window_key) AS window_lock_key
            FROM (
                SELECT n.available_at, n.handler, queuety.merge_settings(published -> n.handler, n.options) AS settings
                FROM queuety.next_in_lane(queue_name, level, l.lane, l.start, 1) n OFFSET 0
            ) j, queuety.limits_of(j.handler, j.settings) limits OFFSET 0
        ) head ON true
        WHERE l.row_id IS NOT DISTINCT FROM wanted.row_id);
END $$;

CREATE OR REPLACE FUNCTION queuety.lane_note_key(queue_name text, level int, lane bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT lane || ' of ' || level || ' ' || queue_name
$$;

-- For each lane, the use of its limits and its first jobs. It locks as many of those as might start, up
-- to `share`, and reads one more, to learn where and when the lane goes on.
CREATE OR REPLACE FUNCTION queuety.read_lanes(
    visits queuety.visit[], queue_name text, level int, published jsonb, at timestamptz, share int
) RETURNS TABLE (
    visit queuety.visit, used queuety.usage, is_listed boolean, is_shared boolean, is_reserved boolean,
    closed_at timestamptz, jobs queuety.candidate[])
LANGUAGE sql STABLE AS $$
    SELECT v, (running.places, running.units, coalesce(rate.used, 0), 0)::queuety.usage,
        listed.ids IS NOT NULL, running.is_shared,
        (v.group_key IS NOT NULL AND EXISTS (SELECT FROM queuety.reservation_at(v.group_key)))
            OR (v.window_lock_key IS NOT NULL AND EXISTS (SELECT FROM queuety.reservation_at(v.window_lock_key))),
        CASE WHEN v.window_lock_key IS NOT NULL THEN (
            SELECT w.closed_at FROM queuety.rate_window w WHERE w.key = (v.limits).window_key) END,
        ARRAY(
            SELECT (j.available_at, j.id, j.row_id, j.payload_bytes,
                coalesce((j.options -> 'cost_units')::int, queuety.cost_in(published -> j.handler)),
                coalesce((j.options -> 'rate_cost')::int, queuety.rate_cost_in(published -> j.handler)),
                CASE WHEN j.place <= room.jobs AND j.available_at <= at THEN (
                    SELECT own.ctid FROM queuety.job own WHERE own.ctid = j.row_id FOR UPDATE SKIP LOCKED
                ) IS NOT DISTINCT FROM j.row_id END)::queuety.candidate
            FROM (
                SELECT n.*, row_number() OVER (ROWS UNBOUNDED PRECEDING) AS place
                FROM queuety.next_in_lane(queue_name, level, v.lane, v.start, room.jobs + 1) n) j)
    FROM unnest(visits) v
    LEFT JOIN queuety.listed_jobs(v.group_key) listed (ids) ON true
    CROSS JOIN LATERAL (
        SELECT count(*) AS places, coalesce(sum(r.cost_units), 0) AS units,
            coalesce(bool_or(r.queue <> queue_name OR r.handler <> v.handler), false) AS is_shared
        FROM queuety.running_in_group((v.limits).group_name, listed.ids) r) running
    LEFT JOIN queuety.window_usage((v.limits).window_key, (v.limits).span, at) rate ON true
    CROSS JOIN LATERAL (
        SELECT CASE WHEN v.state = 'ready' THEN greatest(0, least(share, (v.limits).group_limit - running.places,
            (v.limits).rate_limit - rate.used,
            (v.limits).group_budget - running.units + 1))::int ELSE 0 END OFFSET 0) room (jobs)
    WHERE v.state NOT IN ('contended', 'full')
$$;
