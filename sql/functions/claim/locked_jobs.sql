-- Getting past jobs that another transaction has locked. A user who cancels a large batch can keep a
-- million of them locked at the front of a lane, so one claim passes at most 5,000. It notes in the
-- worker's cursor how far it got, and for the next five seconds claims start from there.

-- When to try again for a job that was locked. If the transaction that holds it rolls back, no
-- notification is sent, so the worker has to poll.
CREATE OR REPLACE FUNCTION queuety.recheck_locked_at(at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT at + '250 ms'
$$;

-- The position up to which these lanes were lately found locked, or else their start.
CREATE OR REPLACE FUNCTION queuety.locked_up_to(cursor jsonb, key text, at timestamptz)
RETURNS queuety.lane_entry
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (cursor -> 'locked' -> key ->> 'until')::timestamptz > at
        THEN (cursor -> 'locked' -> key ->> 'available_at', cursor -> 'locked' -> key ->> 'id', NULL, NULL)
            ::queuety.lane_entry
        ELSE queuety.lane_start() END
$$;

-- Moves `reached` on to just before the next job that is not locked. If it gives up first, it ends
-- the claim, so that no later job overtakes the ones that it has yet to reach.
CREATE OR REPLACE FUNCTION queuety.pass_locked_jobs(
    INOUT round queuety.claim_round, INOUT reached queuety.lane_entry, queue_name text, level int,
    lanes bigint[], key text
)
LANGUAGE plpgsql AS $$
DECLARE
    step int;
    entries queuety.lane_entry[];
    first_free bigint;
BEGIN
    FOREACH step IN ARRAY '{100, 900, 4000}'::int[] LOOP
        entries := ARRAY(
            SELECT next FROM queuety.next_in_lanes(queue_name, level, lanes, reached, round.at, step) next);
        SELECT e.ordinality INTO first_free FROM unnest(entries) WITH ORDINALITY e, LATERAL (
            SELECT FROM queuety.job j WHERE j.ctid = e.row_id FOR UPDATE SKIP LOCKED) free
        LIMIT 1;
        reached := coalesce(entries[coalesce(first_free - 1, cardinality(entries))], reached);
        IF first_free IS NOT NULL OR cardinality(entries) < step THEN
            RETURN;
        END IF;
    END LOOP;
    round.wanted := cardinality(round.picked);
    round.cursor := jsonb_set('{"locked": {}}' || round.cursor, ARRAY['locked', key], jsonb_build_object(
        'available_at', reached.available_at, 'id', reached.id, 'until', round.at + '5 s'));
END $$;

-- Drops the notes that have expired, and has the worker come back when the next one does.
CREATE OR REPLACE FUNCTION queuety.expire_locked_notes(INOUT round queuety.claim_round)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT (round.cursor - 'locked') || jsonb_strip_nulls(
            jsonb_build_object('locked', jsonb_object_agg(note.key, note.value))),
        least(round.wake_at, min((note.value ->> 'until')::timestamptz))
    INTO round.cursor, round.wake_at
    FROM jsonb_each(round.cursor -> 'locked') note WHERE (note.value ->> 'until')::timestamptz > round.at;
END $$;
