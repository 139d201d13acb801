-- Getting past jobs that have expired and have yet to be cancelled. A claim treats a few of them as if they
-- were locked. But a million can expire at once, and cancelling those takes a minute or so. Meanwhile claims read
-- past them, 10,000 at a time, and serve the other lanes as usual.
--
-- A limited lane's row in the directory is simply moved past them, since an expired job never starts. For a
-- handler's own lane the position is a note in the cursor's "expired", which is {"notes", "brief", "read",
-- "spent", "until"}. The notes are dropped once the sweep has caught up. They also end after 20 times the seconds
-- that were spent on them, and five at least, in case a job has been inserted behind one.
--
-- A short run gets no lasting note, and is read again by each claim. If there are too many for one claim, they take
-- turns, which "expired" has under "turns": this claim stays out of the lanes of the first "skip" runs, it has
-- counted "runs" so far, and the next will skip "next". Runs under 20 are always read, at about the cost of a visit.

-- Where a claim enters a handler's lane. It stays out while it has yet to reach the last expired job.
CREATE OR REPLACE FUNCTION queuety.past_expired(
    notes jsonb, queue_name text, level int, lane bigint, after queuety.lane_entry
) RETURNS queuety.lane_entry
LANGUAGE plpgsql STABLE AS $$
DECLARE
    key CONSTANT text := queuety.lane_note_key(queue_name, level, lane);
BEGIN
    RETURN CASE WHEN notes -> key -> 'has_more' = 'true' THEN ('infinity', 0, NULL, NULL)::queuety.lane_entry
        ELSE greatest(after, queuety.noted_position(notes, key)) END;
END $$;

-- The unbroken run of expired jobs that follows a position: its last job, and its length up to `most`. There
-- is no row if the next job has not expired.
CREATE OR REPLACE FUNCTION queuety.expired_run(
    queue_name text, level int, lane bigint, after queuety.lane_entry, due_by timestamptz, most int
) RETURNS TABLE (available_at timestamptz, id bigint, length bigint)
LANGUAGE sql STABLE AS $$
    SELECT last.available_at, last.id, last.length FROM (
        SELECT * FROM (
            SELECT j.*, row_number() OVER () AS length, lead(j.has_expired) OVER () AS goes_on FROM (
                SELECT n.available_at, n.id,
                    n.available_at <= due_by AND queuety.deadline_in(n.options) <= statement_timestamp() AS has_expired
                FROM queuety.next_in_lane(queue_name, level, lane, after, most) n OFFSET 0) j
        ) numbered WHERE (numbered.has_expired AND numbered.goes_on) IS NOT true LIMIT 1
    ) last WHERE last.has_expired
$$;

-- How many expired jobs this claim may read in one more lane.
CREATE OR REPLACE FUNCTION queuety.expired_jobs_to_read(cursor jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT greatest(10000 - coalesce((cursor -> 'expired' -> 'read')::int, 0), 20)
$$;

-- Adds to the count of expired jobs that this claim has read. That also tells later claims to look for more.
CREATE OR REPLACE FUNCTION queuety.count_expired_jobs(cursor jsonb, jobs_read bigint) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT cursor || jsonb_build_object('expired',
        coalesce(cursor -> 'expired', jsonb_build_object('until', statement_timestamp() + '5 s'))
            || jsonb_build_object('read', coalesce((cursor -> 'expired' -> 'read')::int, 0) + jobs_read))
$$;

-- Starts a claim whose cursor has "expired".
CREATE OR REPLACE FUNCTION queuety.check_expired_notes(INOUT round queuety.claim_round)
LANGUAGE plpgsql AS $$
DECLARE
    skip CONSTANT int := coalesce(round.cursor #> '{expired, turns, next}', '0');
    has_lapsed CONSTANT boolean := (round.cursor -> 'expired' ->> 'until')::timestamptz <= round.at;
    has_bookmark CONSTANT boolean := EXISTS (
        SELECT FROM jsonb_each(round.cursor -> 'bookmarks') b WHERE (b.value ->> 'until')::timestamptz > round.at);
BEGIN
    IF (has_lapsed AND skip = 0) OR NOT queuety.is_expiry_behind() THEN
        round.cursor := round.cursor - 'expired';
        RETURN;
    ELSIF has_lapsed THEN  -- the turns go on, or the last lanes might never get theirs
        round.cursor := queuety.count_expired_jobs(round.cursor - 'expired', 0);
    END IF;
    -- The turns start again after a claim that has read all that it did not skip, unless a bookmark hid some runs.
    round.cursor := jsonb_set(round.cursor #- '{expired, read}', '{expired, turns}', jsonb_build_object(
        'skip', skip, 'runs', 0, 'next', CASE WHEN has_bookmark THEN skip ELSE 0 END));
    IF round.cursor -> 'expired' ? 'notes' THEN
        round.wake_at := least(round.wake_at, queuety.recheck_locked_at(round.at));
    END IF;
END $$;

-- Moves the notes of these handlers' lanes on. `after` is where the claim would otherwise enter them. The note of a
-- short run is "brief", and goes at the next call. A lasting one could hide other jobs for longer than the run
-- lasts, and a thousand queues would fill the cursor with them.
CREATE OR REPLACE FUNCTION queuety.note_expired_jobs(
    INOUT round queuety.claim_round, queue_name text, level int, lanes bigint[], after queuety.lane_entry
)
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
    notes jsonb := coalesce(round.cursor -> 'expired' -> 'notes', '{}')
        - ARRAY(SELECT jsonb_array_elements_text(round.cursor -> 'expired' -> 'brief'));
    brief text[] := '{}';
    skip CONSTANT int := coalesce(round.cursor #> '{expired, turns, skip}', '0');
    runs int := coalesce(round.cursor #> '{expired, turns, runs}', '0');
    next_skip int := coalesce(round.cursor #> '{expired, turns, next}', '0');
    is_skipped boolean;
    lane bigint;
    key text;
    most int;
    run record;
    has_noted boolean := false;
    spent float8;
BEGIN
    FOREACH lane IN ARRAY lanes LOOP
        key := queuety.lane_note_key(queue_name, level, lane);
        is_skipped := runs < skip AND NOT notes ? key;
        most := CASE WHEN is_skipped THEN 20 ELSE queuety.expired_jobs_to_read(round.cursor) END;
        -- A bookmark may have moved on while claims stayed out of this lane. The margin is for transactions
        -- that are about to commit.
        SELECT * INTO run FROM queuety.expired_run(queue_name, level, lane,
            CASE WHEN notes -> key -> 'has_more' = 'true' THEN queuety.noted_position(notes, key)
                ELSE queuety.past_expired(notes, queue_name, level, lane, after) END,
            round.at - interval '100 ms', most);
        IF NOT FOUND THEN
            notes := notes #- ARRAY[key, 'has_more'];
            CONTINUE;
        END IF;
        IF run.length >= 20 AND NOT is_skipped THEN
            round.cursor := queuety.count_expired_jobs(round.cursor, run.length);
        END IF;
        IF run.length >= 500 THEN
            has_noted := true;
        ELSIF NOT notes ? key THEN
            brief := brief || key;
            IF run.length = most AND NOT is_skipped THEN  -- the next claim's turn starts here
                next_skip := runs;
            ELSIF run.length >= 20 THEN
                runs := runs + 1;
            END IF;
        END IF;
        notes := notes || jsonb_build_object(key,
            jsonb_build_object('available_at', run.available_at, 'id', run.id, 'has_more', run.length = most));
        round.is_contended := round.is_contended OR run.length = most;
    END LOOP;

    round.cursor := jsonb_set(round.cursor, '{expired}', (round.cursor -> 'expired') - '{notes, brief}'::text[]
        || jsonb_build_object('turns', jsonb_build_object('skip', skip, 'runs', runs, 'next', next_skip))
        || CASE WHEN notes = '{}' THEN notes ELSE jsonb_build_object('notes', notes, 'brief', brief) END);
    IF has_noted THEN
        spent := coalesce((round.cursor -> 'expired' -> 'spent')::float8, 0)
            + date_part('epoch', clock_timestamp() - began);
        round.cursor := jsonb_set(round.cursor, '{expired}', round.cursor -> 'expired'
            || jsonb_build_object('spent', spent, 'until', round.at + greatest(5, 20 * spent) * interval '1 s'));
    END IF;
END $$;

-- For a limited lane whose next job has expired. If the run is too long for this claim, the lane goes to the
-- back. `reason` is one of admission.sql's.
CREATE OR REPLACE FUNCTION queuety.pass_expired_jobs(
    INOUT round queuety.claim_round, INOUT change queuety.lane_change, queue_name text, level int, lane bigint,
    OUT reason text
)
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := queuety.expired_jobs_to_read(round.cursor);
    run record;
BEGIN
    -- The search starts after the job that the caller has found, since that may have expired just now.
    SELECT * INTO run FROM queuety.expired_run(
        queue_name, level, lane, (change.first_at, change.first_id, NULL, NULL)::queuety.lane_entry, round.at, most);
    change.first_at := coalesce(run.available_at, change.first_at);
    change.first_id := coalesce(run.id, change.first_id) + 1;
    round.cursor := queuety.count_expired_jobs(round.cursor, coalesce(run.length, 0));
    reason := CASE WHEN run.length = most THEN 'enough' ELSE 'more' END;
    IF reason = 'enough' THEN
        change.turn_at := clock_timestamp();
        round.is_contended := true;
    END IF;
END $$;
