-- The directory of limited lanes, queuety.lane. It lets a claim visit only the lanes that may have a job
-- to start, in turn, however many others there are. A lane is in one of four states:
--
--   open      Its turn_at has come. Once it has been served, it goes to the back.
--   delayed   Its turn_at is when its first job falls due.
--   parked    It waits at a gate for a closed limit; see lanes/gates.sql.
--   empty     Its turn_at is 'infinity', and maintain() will delete it.
--
-- No job can be missed, by two rules. A claim locks a lane's row before it reads the lane's jobs. An
-- arrival is deleted only under that same lock. So a job that a claim did not see still has its
-- arrival once that claim has committed.

-- The lane's row, if it has one. Taking the newest passes no dead versions.
CREATE OR REPLACE FUNCTION queuety.find_lane(queue_name text, level int, number bigint)
RETURNS TABLE (row_id tid, turn_at timestamptz, first_at timestamptz, first_id bigint)
LANGUAGE sql STABLE AS $$
    SELECT l.ctid, l.turn_at, l.first_at, l.first_id FROM queuety.lane l
    WHERE l.lane = number AND l.priority = level AND l.queue = queue_name ORDER BY l.changed_at DESC LIMIT 1
$$;

-- Whether a claim that starts where this row says would miss a job at this position.
CREATE OR REPLACE FUNCTION queuety.is_missed_by(
    at timestamptz, id bigint, turn_at timestamptz, first_at timestamptz, first_id bigint
) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(turn_at = 'infinity' OR (at, id) < (first_at, first_id), true)
$$;

-- Enters these arrivals in the directory, and deletes them. Returns false if it had to leave some,
-- because another worker is at their lanes.
CREATE OR REPLACE FUNCTION queuety.fold_arrivals(row_ids tid[], stamp timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    -- These locks keep two workers from adding one lane. Lanes share them, since the lock table is small.
    -- The next statement has a new snapshot, which shows what their last holders have added.
    our_shares CONSTANT bigint[] := ARRAY(
        SELECT share.number
        FROM (SELECT DISTINCT a.lane & 31 FROM queuety.arrival a WHERE a.ctid = ANY (row_ids) OFFSET 0) share (number)
        WHERE queuety.try_lock_limit('lanes', share.number::text));
    now CONSTANT timestamptz := clock_timestamp();
    folded int;
BEGIN
    WITH arrived AS MATERIALIZED (
        SELECT a.*, known.row_id,
            CASE WHEN a.keeps_turn THEN a.first_at ELSE greatest(a.first_at, now) END AS due,
            queuety.is_missed_by(a.first_at, a.first_id, known.turn_at, known.first_at, known.first_id) AS is_first,
            (SELECT l.ctid FROM queuety.lane l WHERE l.ctid = known.row_id FOR UPDATE SKIP LOCKED)
                = known.row_id AS is_held
        FROM (
            SELECT a.lane, a.priority, a.queue, min(a.handler_lane) AS handler_lane, min(a.first_at) AS first_at,
                min(a.first_id) AS first_id, bool_or(a.keeps_turn) AS keeps_turn, array_agg(a.ctid) AS arrivals
            FROM queuety.arrival a WHERE a.ctid = ANY (row_ids) AND a.lane & 31 = ANY (our_shares) GROUP BY 1, 2, 3
        ) a LEFT JOIN queuety.find_lane(a.queue, a.priority, a.lane) known ON true
    ), added AS (
        INSERT INTO queuety.lane
        SELECT a.lane, a.handler_lane, a.due, a.first_at, a.first_id, a.due, stamp, NULL, a.priority, a.queue
        FROM arrived a WHERE a.row_id IS NULL
    ), moved AS (
        UPDATE queuety.lane l
        SET first_at = CASE WHEN a.is_first THEN a.first_at ELSE l.first_at END,
            first_id = CASE WHEN a.is_first THEN a.first_id ELSE l.first_id END,
            turn_at = CASE WHEN l.gate IS NULL THEN least(l.turn_at, a.due) ELSE a.due END, changed_at = stamp,
            gate = NULL,  -- a new first job may cost less than the one that was refused
            waiting_since = CASE WHEN l.gate IS NULL AND l.turn_at > a.due THEN a.due ELSE l.waiting_since END
        FROM arrived a
        WHERE l.ctid = a.row_id AND a.is_held AND (a.is_first OR (l.gate IS NULL AND l.turn_at > a.due))
    )
    DELETE FROM queuety.arrival a
    WHERE a.ctid = ANY (ARRAY(SELECT unnest(d.arrivals) FROM arrived d WHERE d.row_id IS NULL OR d.is_held));
    GET DIAGNOSTICS folded = ROW_COUNT;
    RETURN folded = cardinality(row_ids);
END $$;

-- The lanes that have just got a job in front of their first, which the directory does not show yet. That
-- job may be the very one whose place has come free, so a claim that counts the place leaves these alone.
CREATE OR REPLACE FUNCTION queuety.outdated_lanes(queue_name text, level int, at timestamptz) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(
        SELECT newest.lane FROM (
            SELECT a.* FROM queuety.arrival a
            WHERE a.queue = queue_name AND a.priority = level AND a.arrived_at > at - interval '250 ms'
            ORDER BY a.arrived_at DESC LIMIT 50
        ) newest, queuety.find_lane(queue_name, level, newest.lane) l
        WHERE (newest.first_at, newest.first_id) < (l.first_at, l.first_id));
END $$;

-- A dispatch cannot tell whether its handler will be limited when its job is claimed, so it notes no
-- arrival for a handler's own lane. Claims do that themselves, for jobs that fall due after `since`.
-- `expired` has the notes of claim/expired_jobs.sql.
CREATE OR REPLACE FUNCTION queuety.note_handler_lanes(
    queue_name text, level int, lanes bigint[], since timestamptz, expired jsonb
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.arrival
    SELECT own.lane, own.lane, head.available_at, head.id, clock_timestamp(), level, queue_name
    FROM unnest(lanes) own (lane)
    CROSS JOIN queuety.next_in_lanes(
        queue_name, level, ARRAY[own.lane], (since, 0, NULL, NULL)::queuety.lane_entry, 'infinity', 1, expired) head
    LEFT JOIN queuety.find_lane(queue_name, level, own.lane) known ON true
    WHERE queuety.is_missed_by(head.available_at, head.id, known.turn_at, known.first_at, known.first_id);
END $$;

-- Writes what a claim has found out about lanes whose rows it has locked. Returns the rows' new ids,
-- by position in `changes`.
CREATE OR REPLACE FUNCTION queuety.change_lanes(changes queuety.lane_change[], stamp timestamptz) RETURNS tid[]
LANGUAGE plpgsql AS $$
DECLARE
    row_ids tid[];
BEGIN
    WITH changed AS (
        UPDATE queuety.lane l
        SET turn_at = c.turn_at, first_at = c.first_at, first_id = c.first_id, waiting_since = c.waiting_since,
            group_limit = c.group_limit, simple_group = c.simple_group, gate = c.gate, changed_at = stamp
        FROM unnest(changes) WITH ORDINALITY c WHERE l.ctid = c.row_id
        RETURNING c.ordinality, l.ctid
    )
    SELECT ARRAY(SELECT c.ctid FROM changed c ORDER BY c.ordinality) INTO row_ids;
    RETURN row_ids;
END $$;
