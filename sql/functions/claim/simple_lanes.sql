-- A shorter way through the commonest lanes: tenants with a backlog, whose jobs have a concurrency
-- limit and no other. claim/admission.sql would decide the same for them, at a third more cost.
--
-- A lane is marked as simple, with its group, once a visit has found it so. Whatever is out of the
-- ordinary, such as a run-time limit or a locked job, sends it the long way again.

-- Whether a group has a run-time limit, a budget, a reservation or a running list.
CREATE OR REPLACE FUNCTION queuety.has_group_state(group_name text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key CONSTANT bigint := queuety.limit_lock_key('group', group_name);
BEGIN
    RETURN EXISTS (SELECT FROM queuety.limit_override o WHERE o.kind = 'group' AND o.name = group_name)
        OR EXISTS (SELECT FROM queuety.budget b WHERE b.kind = 'group' AND b.name = group_name)
        OR EXISTS (SELECT FROM queuety.reservation_at(key)) OR EXISTS (SELECT FROM queuety.listed_jobs(key));
END $$;

-- If this is false, no group has, and a claim need not ask about each.
CREATE OR REPLACE FUNCTION queuety.may_any_group_have_state() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.limit_override o WHERE o.kind = 'group')
        OR EXISTS (SELECT FROM queuety.budget b WHERE b.kind = 'group')
        OR (SELECT true FROM queuety.reservation r ORDER BY r.job_id DESC LIMIT 1) IS NOT NULL
        OR (SELECT true FROM queuety.running_list r ORDER BY r.id DESC, r.changed_at DESC LIMIT 1) IS NOT NULL;
END $$;

-- Returns the lanes that are left for a visit: all of them, unless all are simple.
CREATE OR REPLACE FUNCTION queuety.admit_simple_lanes(
    INOUT round queuety.claim_round, INOUT level queuety.level, INOUT row_ids tid[]
)
LANGUAGE plpgsql AS $$
DECLARE
    queue_name CONSTANT text := level.queue;
    lane_priority CONSTANT int := level.priority;
    at CONSTANT timestamptz := round.at;
    plain_lanes CONSTANT bigint[] := round.plain_lanes;
    taken_keys CONSTANT bigint[] := coalesce(round.taken_keys, '{}');
    share CONSTANT int := (least(level.most, level.entitled) - cardinality(round.picked)) / cardinality(row_ids);
    -- Jobs no larger than this cannot overfill the claim.
    most_bytes CONSTANT int := (queuety.look_ahead_bytes() - round.picked_bytes) / round.wanted;
    ours tid[];
    now timestamptz;
    outcome record;
BEGIN
    IF share < 1 OR level.queue_budget IS NOT NULL OR round.cursor ?| '{locked, passing}' THEN
        RETURN;
    END IF;
    ours := ARRAY(
        WITH batch AS MATERIALIZED (
            SELECT l.ctid, l.simple_group, l.handler_lane, queuety.limit_lock_key('group', l.simple_group) AS key
            FROM queuety.lane l WHERE l.ctid = ANY (row_ids) AND l.gate + 0 IS NULL FOR UPDATE SKIP LOCKED)
        SELECT b.ctid FROM batch b
        WHERE CASE WHEN (
            SELECT count(DISTINCT every.key) = count(*) AND bool_and(every.handler_lane = ANY (plain_lanes))
                AND NOT array_agg(every.key) && taken_keys FROM batch every) THEN pg_try_advisory_xact_lock(b.key) END);
    IF ours = '{}' THEN
        RETURN;
    END IF;

    now := clock_timestamp();
    WITH front AS MATERIALIZED (
        SELECT l.*, room.places, room.jobs AS room, found.jobs, found.jobs[room.jobs + 1] AS next
        FROM (
            SELECT l.ctid AS row_id, l.lane, l.first_at, l.first_id, l.simple_group, l.group_limit,
                queuety.limit_lock_key('group', l.simple_group) AS key,
                row_number() OVER (ORDER BY l.turn_at, l.first_id) AS turn
            FROM queuety.lane l WHERE l.ctid = ANY (ours)
                AND NOT ((SELECT queuety.may_any_group_have_state()) AND queuety.has_group_state(l.simple_group))
                AND l.lane <> ALL ((SELECT queuety.outdated_lanes(queue_name, lane_priority, at))::bigint[])
        ) l, LATERAL (
            SELECT l.group_limit - count(*), least(share, l.group_limit - count(*))::int
            FROM queuety.job j WHERE j.held_group = l.simple_group
            HAVING count(*) < l.group_limit AND bool_and(j.lane = l.lane AND j.queue = queue_name) IS NOT false
        ) room (places, jobs), LATERAL (
            SELECT ARRAY(
                SELECT (j.available_at, j.id, j.row_id, j.payload_bytes)::queuety.lane_entry
                FROM queuety.next_in_lane(
                    queue_name, lane_priority, l.lane, queuety.just_before(l.first_at, l.first_id), room.jobs + 1) j)
            OFFSET 0
        ) found (jobs)
    ), wanted AS MATERIALIZED (
        SELECT f.turn, job FROM front f, LATERAL (SELECT unnest(f.jobs[:f.room]) OFFSET 0) first (job)
    ), unfit AS MATERIALIZED (
        SELECT ARRAY(
            SELECT w.turn FROM wanted w
            WHERE (w.job).available_at > at OR (w.job).payload_bytes > most_bytes OR (w.job).row_id NOT IN (
                SELECT j.ctid FROM queuety.job j WHERE j.ctid = ANY (ARRAY(SELECT (v.job).row_id FROM wanted v))
                    AND NOT queuety.is_past_deadline(j.options)
                FOR UPDATE SKIP LOCKED)) AS turns
    ), served AS (
        UPDATE queuety.lane l
        SET turn_at = CASE WHEN (f.next).id IS NULL THEN 'infinity'
                ELSE greatest((f.next).available_at, now + f.turn * interval '1 us') END,
            first_at = coalesce((f.next).available_at, l.first_at), first_id = coalesce((f.next).id, l.first_id),
            waiting_since = greatest((f.next).available_at, now), changed_at = at
        FROM front f WHERE l.ctid = f.row_id AND f.turn <> ALL ((SELECT u.turns FROM unfit u)::bigint[])
        RETURNING l.ctid, f.row_id, f.key, least(f.room, cardinality(f.jobs)) AS given,
            (f.next).available_at <= at AS has_more, f.room = f.places AS is_full
    )
    SELECT * INTO outcome FROM (
        SELECT array_agg(s.key) AS keys, array_agg(s.given) AS places, array_agg(s.row_id) AS row_ids,
            array_agg(s.ctid) FILTER (WHERE s.has_more AND NOT s.is_full) AS again,
            bool_or(s.has_more AND s.is_full) AS is_blocked
        FROM served s
    ) lanes, (
        SELECT array_agg(w.job) AS entries, coalesce(sum((w.job).payload_bytes), 0) AS bytes FROM wanted w
        WHERE w.turn <> ALL ((SELECT u.turns FROM unfit u)::bigint[])) jobs;
    IF outcome.keys IS NULL THEN
        RETURN;
    END IF;

    round.picked := round.picked || outcome.entries;
    round.picked_bytes := round.picked_bytes + outcome.bytes;
    round.taken_keys := round.taken_keys || outcome.keys;
    round.taken_places := round.taken_places || outcome.places;
    round.taken_units := round.taken_units || outcome.places::bigint[];
    round.lanes_left := round.lanes_left - cardinality(outcome.keys);
    round.is_blocked := round.is_blocked OR coalesce(outcome.is_blocked, false);
    level.again := level.again || outcome.again;
    row_ids := CASE WHEN cardinality(outcome.keys) = cardinality(row_ids) THEN '{}'
        ELSE ARRAY(SELECT unnest(row_ids) EXCEPT SELECT unnest(outcome.row_ids)) END;
END $$;
