-- Getting past jobs that another transaction has locked. A user who cancels a large batch can keep a
-- million of them locked at the front of a lane, so one claim reads at most 5,000. If that is not
-- enough, it notes in the worker's cursor how far it got, and later claims start from there.
--
-- The cursor's "locked" is {"notes", "spent", "until"}. Each note has a position, and a witness: the
-- first job that was found locked. A note is dropped once its witness is no longer locked. All of them
-- expire after ten times the seconds that were spent on them, and five at least, in case a job has been
-- inserted behind one. "passing" has the notes of the current claim, and how many jobs it has read.
--
-- Expired jobs count as locked here. One is no witness, since it is soon cancelled, so a note that began at
-- one has a null instead, and lasts while any are left. expired_jobs.sql has a quicker way past many.

-- When to try again for a job that was locked. If the transaction that holds it rolls back, no
-- notification is sent, so the worker has to poll.
CREATE OR REPLACE FUNCTION queuety.recheck_locked_at(at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT at + '250 ms'
$$;

-- The position up to which these lanes are known to be locked, or else their start.
CREATE OR REPLACE FUNCTION queuety.noted_position(notes jsonb, key text) RETURNS queuety.lane_entry
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN notes ? key
        THEN (notes -> key ->> 'available_at', notes -> key ->> 'id', NULL, NULL)::queuety.lane_entry
        ELSE queuety.lane_start() END
$$;

-- Reads up to `most` jobs after a position, shared evenly among the lanes. `entries` are those that are
-- known to come next in the merged order. is_end says that the lanes have no others.
CREATE OR REPLACE FUNCTION queuety.read_ahead(
    queue_name text, level int, lanes bigint[], after queuety.lane_entry, due_by timestamptz, most int, expired jsonb,
    OUT entries queuety.lane_entry[], OUT jobs_read int, OUT is_end boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    active CONSTANT bigint[] := ARRAY(
        SELECT lane
        FROM unnest(lanes) lane, queuety.next_in_lanes(queue_name, level, ARRAY[lane], after, due_by, 1, expired));
    share CONSTANT int := most / greatest(cardinality(active), 1) + 1;
BEGIN
    WITH by_lane AS MATERIALIZED (
        SELECT ARRAY(
            SELECT next FROM queuety.next_in_lanes(queue_name, level, ARRAY[lane], after, due_by, share, expired) next
        ) AS found FROM unnest(active) lane
    ), horizon AS (
        -- A lane that gave its whole share may have more jobs right after its last.
        SELECT l.found[share] AS last FROM by_lane l WHERE cardinality(l.found) = share ORDER BY 1 LIMIT 1
    )
    SELECT ARRAY(
            SELECT e FROM by_lane l, unnest(l.found) e
            WHERE NOT EXISTS (SELECT FROM horizon h WHERE (e.available_at, e.id) > ((h.last).available_at, (h.last).id))
            ORDER BY e.available_at, e.id),
        (SELECT coalesce(sum(cardinality(l.found)), 0) FROM by_lane l), NOT EXISTS (SELECT FROM horizon)
    INTO entries, jobs_read, is_end;
END $$;

-- Moves `reached`, which is a locked job, on to just before the next that is not locked. If it gives up
-- first, it ends the claim, so that no later job overtakes the ones that it has yet to reach.
CREATE OR REPLACE FUNCTION queuety.pass_locked_jobs(
    INOUT round queuety.claim_round, INOUT reached queuety.lane_entry, queue_name text, level int,
    lanes bigint[], key text
)
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 5000;
    notes jsonb := coalesce(round.cursor -> 'passing' -> 'notes', round.cursor -> 'locked' -> 'notes', '{}');
    has_expired CONSTANT boolean :=
        (SELECT queuety.is_past_deadline(j.options) FROM queuety.job j WHERE j.id = reached.id);
    is_news CONSTANT boolean := has_expired AND NOT round.cursor ? 'expired';
    witness CONSTANT jsonb :=
        coalesce(notes -> key -> 'witness', CASE WHEN has_expired THEN 'null' ELSE to_jsonb(reached.id) END);
    -- Each call counts as 100 jobs, for those that its caller has tried.
    jobs_read int := coalesce((round.cursor -> 'passing' -> 'read')::int, 0) + 100;
    step int := 100;
    ahead record;
    first_free bigint;
    spent float8;
BEGIN
    IF is_news THEN
        round.cursor := queuety.count_expired_jobs(round.cursor, 0);
    END IF;
    WHILE jobs_read < most LOOP
        ahead := queuety.read_ahead(queue_name, level, lanes, reached, round.at, least(step, most - jobs_read),
            CASE WHEN key = level || ' ' || queue_name THEN round.cursor -> 'expired' -> 'notes' END);
        SELECT e.ordinality INTO first_free FROM unnest(ahead.entries) WITH ORDINALITY e, LATERAL (
            SELECT FROM queuety.job j WHERE j.ctid = e.row_id AND NOT queuety.is_past_deadline(j.options)
            FOR UPDATE SKIP LOCKED) free
        LIMIT 1;
        reached := coalesce(ahead.entries[coalesce(first_free - 1, cardinality(ahead.entries))], reached);
        jobs_read := jobs_read + ahead.jobs_read;
        EXIT WHEN first_free IS NOT NULL OR ahead.is_end;
        step := least(step * 8, most);
    END LOOP;

    notes := notes || jsonb_build_object(
        key, jsonb_build_object('available_at', reached.available_at, 'id', reached.id, 'witness', witness));
    round.cursor := round.cursor
        || jsonb_build_object('passing', jsonb_build_object('notes', notes, 'read', jobs_read));
    IF jobs_read >= most THEN
        round.wanted := cardinality(round.picked);
    END IF;
    -- The next claim looks for expired jobs lane by lane, which hides no job of another lane.
    IF jobs_read >= most AND is_news IS NOT true THEN
        spent := coalesce((round.cursor -> 'locked' -> 'spent')::float8, 0)
            + date_part('epoch', clock_timestamp() - round.at);
        round.cursor := round.cursor || jsonb_build_object('locked', jsonb_build_object(
            'notes', notes, 'spent', spent, 'until', round.at + greatest(5, 10 * spent) * interval '1 s'));
    END IF;
END $$;

-- Drops the last claim's own notes, and those that no longer hold.
CREATE OR REPLACE FUNCTION queuety.check_locked_notes(INOUT round queuety.claim_round)
LANGUAGE plpgsql AS $$
DECLARE
    locked CONSTANT jsonb := round.cursor -> 'locked';
    notes CONSTANT jsonb := (
        SELECT jsonb_object_agg(note.key, note.value) FROM jsonb_each(locked -> 'notes') note
        WHERE (locked ->> 'until')::timestamptz > round.at AND CASE
        WHEN note.value -> 'witness' = 'null' THEN queuety.is_expiry_behind() ELSE (
            SELECT (SELECT true FROM queuety.job own WHERE own.ctid = j.ctid FOR UPDATE SKIP LOCKED) IS NULL
            FROM queuety.job j WHERE j.id = (note.value -> 'witness')::bigint AND j.claim IS NULL) END);
BEGIN
    round.cursor := round.cursor - '{locked, passing}'::text[];
    IF notes IS NOT NULL THEN
        round.cursor := round.cursor || jsonb_build_object('locked', jsonb_set(locked, '{notes}', notes));
        round.wake_at := queuety.recheck_locked_at(round.at);
    END IF;
END $$;

-- For a limited lane whose next job is locked, or that a claim has entered behind locked jobs. Its row
-- must go on pointing at those, since their lock may be rolled back.
--
-- A claim gets past the locked jobs of a few lanes. It puts any others off, by uneven times, so that
-- each gets to be among those few.
CREATE OR REPLACE FUNCTION queuety.wait_for_locked_jobs(
    INOUT round queuety.claim_round, INOUT level queuety.level, INOUT change queuety.lane_change, INOUT reason text,
    visit queuety.visit, job queuety.candidate
)
LANGUAGE plpgsql AS $$
DECLARE
    position CONSTANT queuety.lane_entry := (job.available_at, job.id, job.row_id, job.payload_bytes);
    passed record;
BEGIN
    round.wake_at := least(round.wake_at, queuety.recheck_locked_at(round.at));
    IF visit.is_behind THEN
        change.first_at := visit.first_at;
        change.first_id := visit.first_id;
    END IF;
    IF reason = 'more' THEN  -- another visit would start at the jobs that this one has picked
        level.cut_at := position;
        reason := 'enough';
    ELSIF reason IN ('locked', 'empty', 'delayed') THEN
        level.locked_lanes := level.locked_lanes + (reason <> 'locked' OR NOT visit.is_behind)::int;
        IF level.locked_lanes > 4 THEN
            change.turn_at := clock_timestamp() + (1 + random()) * CASE WHEN level.locked_lanes < 50
                THEN interval '250 ms' ELSE least(greatest(round.at - visit.waiting_since, '250 ms'), '15 s') END;
            reason := 'enough';
        ELSIF reason = 'locked' THEN
            passed := queuety.pass_locked_jobs(round, position, level.queue, level.priority, ARRAY[visit.lane],
                queuety.lane_note_key(level.queue, level.priority, visit.lane));
            round := passed.round;
            level.most := least(level.most, round.wanted);
            reason := 'more';
        ELSE
            reason := 'enough';
        END IF;
    END IF;
END $$;
