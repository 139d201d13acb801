-- Looking at a batch of lanes, in three statements, each of which needs a snapshot taken after the
-- last one's locks. The first locks the lanes' rows. The second reads their jobs and locks their limits.
-- The third counts what the last holders of those locks have claimed.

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

CREATE OR REPLACE FUNCTION queuety.lane_note_key(queue_name text, level int, lane bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT lane || ' of ' || level || ' ' || queue_name
$$;

-- Visits those of the lanes that no other claim has, and locks up to `share` jobs of each. It reads one
-- more, to learn where and when the lane goes on. Each visit has one of these states:
--
--   ready      Its limits are locked.
--   idle       It has no job that is due, so its limits are not.
--   contended  Another claim has locked one of its limits.
--   full       Its group is full, and has not been for long. Only with looks_first, which spares the
--              locks of thousands of such groups.
CREATE OR REPLACE FUNCTION queuety.visit_lanes(
    round queuety.claim_round, queue_name text, level int, row_ids tid[], share int, looks_first boolean
) RETURNS queuety.visit[]
LANGUAGE plpgsql AS $$
DECLARE
    published CONSTANT jsonb := round.published;
    plain_lanes CONSTANT bigint[] := round.plain_lanes;
    at CONSTANT timestamptz := round.at;
    notes CONSTANT jsonb := coalesce(round.cursor -> 'passing' -> 'notes', round.cursor -> 'locked' -> 'notes');
BEGIN
    row_ids := ARRAY(SELECT l.ctid FROM queuety.lane l WHERE l.ctid = ANY (row_ids) FOR UPDATE SKIP LOCKED);
    RETURN ARRAY(
        SELECT (l.row_id, l.lane, l.handler_lane, l.turn_at, l.waiting_since, l.first_at, l.first_id,
            (l.start).id <> l.first_id - 1, least(share, l.group_limit), CASE
                WHEN (head.available_at <= at) IS NOT true THEN 'idle'
                WHEN looks_first AND l.waiting_since > at - interval '1 s'
                    AND queuety.is_full(limits.group_name, limits.group_limit) THEN 'full'
                WHEN pg_try_advisory_xact_lock(limits.group_key) IS NOT false
                    AND pg_try_advisory_xact_lock(limits.window_lock_key) IS NOT false THEN 'ready'
                ELSE 'contended' END,
            head.handler, limits.group_name, limits.group_limit, limits.group_budget, limits.window_key,
            limits.rate_limit, limits.span, limits.group_key, limits.window_lock_key,
            -- Only the job's own options count here, since a handler's settings can change.
            CASE WHEN limits.window_key IS NULL AND NOT head.settings ? 'rate_key'
                AND head.options -> 'concurrency_limit' = to_jsonb(limits.group_limit)
                THEN head.options ->> 'concurrency_group' END,
            front.jobs)::queuety.visit
        FROM (
            SELECT own.ctid AS row_id, own.*, greatest(queuety.just_before(own.first_at, own.first_id),
                CASE WHEN notes IS NOT NULL
                    THEN queuety.noted_position(notes, queuety.lane_note_key(queue_name, level, own.lane)) END) AS start
            -- Without the + 0, the planner might read all of the partial index lane_in_turn.
            FROM queuety.lane own WHERE own.ctid = ANY (row_ids) AND own.gate + 0 IS NULL
            ORDER BY own.turn_at, own.first_id OFFSET 0
        ) l CROSS JOIN LATERAL (
            SELECT ARRAY(
                SELECT (j.available_at, j.id, j.row_id, j.payload_bytes, j.handler, j.options,
                    j.available_at <= at AND NOT queuety.is_past_deadline(j.options) AND (
                        SELECT own.ctid FROM queuety.job own WHERE own.ctid = j.row_id FOR UPDATE SKIP LOCKED
                    ) IS NOT DISTINCT FROM j.row_id)::queuety.candidate
                FROM queuety.next_in_lane(queue_name, level, l.lane, l.start, least(share, l.group_limit) + 1) j
                -- A handler's lane counts as empty once the handler has no limits.
                WHERE l.lane < 0 OR l.lane <> ALL (plain_lanes)) OFFSET 0
        ) front (jobs) CROSS JOIN LATERAL (
            SELECT (front.jobs[1]).available_at, first.handler, first.options,
                queuety.merge_settings(published -> first.handler, first.options) AS settings
            FROM (SELECT (front.jobs[1]).handler, (front.jobs[1]).options OFFSET 0) first OFFSET 0
        ) head CROSS JOIN LATERAL (
            SELECT named.*, queuety.limit_lock_key('group', named.group_name) AS group_key,
                queuety.limit_lock_key('window', named.window_key) AS window_lock_key
            FROM queuety.limits_of(head.handler, head.settings) named OFFSET 0) limits);
END $$;

-- The use of each visited lane's limits, by its position in `visits`.
CREATE OR REPLACE FUNCTION queuety.count_usage(visits queuety.visit[], queue_name text, level int, at timestamptz)
RETURNS TABLE (
    place bigint, places bigint, group_units bigint, rate_units bigint, is_listed boolean, is_shared boolean,
    is_reserved boolean, units_ahead bigint)
LANGUAGE sql STABLE AS $$
    SELECT v.ordinality, running.places, running.units, coalesce(rate.used, 0), listed.ids IS NOT NULL,
        running.is_shared, (SELECT true FROM queuety.reservation r ORDER BY r.job_id DESC LIMIT 1) IS NOT NULL
            AND queuety.has_reservation(ARRAY[v.group_key, v.window_lock_key]),
        CASE WHEN v.window_key IS NOT NULL THEN (
            SELECT * FROM queuety.units_ahead(v.window_key, v.rate_limit, v.span, coalesce(rate.used, 0))) END
    FROM unnest(visits) WITH ORDINALITY v
    LEFT JOIN queuety.listed_jobs(v.group_key) listed (ids) ON true
    CROSS JOIN LATERAL (
        SELECT count(*) AS places, coalesce(sum(r.cost_units), 0) AS units,
            coalesce(bool_or(r.queue <> queue_name OR r.handler <> v.handler), false) AS is_shared
        FROM queuety.running_in_group(v.group_name, listed.ids) r) running
    LEFT JOIN queuety.window_usage(v.window_key, v.span, at) rate ON true
    WHERE v.state NOT IN ('contended', 'full')
        AND v.lane <> ALL ((SELECT queuety.outdated_lanes(queue_name, level, at))::bigint[])
$$;
