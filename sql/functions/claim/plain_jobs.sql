-- Picking jobs that no limit applies to. They are locked many at a time.

CREATE OR REPLACE FUNCTION queuety.look_ahead_bytes() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 2 * 1024 * 1024
$$;

-- Whether a job is one too many for its claim, where `position` counts from 1 and total_bytes includes
-- the job. The first one always fits. Jobs that would only wait in the worker get the lower limit.
CREATE OR REPLACE FUNCTION queuety.overfills_claim(total_bytes bigint, "position" bigint, slots int)
RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT "position" > 1 AND total_bytes > CASE WHEN "position" <= slots THEN 2 ELSE 1 END * queuety.look_ahead_bytes()
$$;

-- Locks the candidates. For each one that another transaction has locked first, or that has expired, it
-- takes the next job from the same lanes.
CREATE OR REPLACE FUNCTION queuety.pick_plain(
    INOUT round queuety.claim_round, queue_name text, level int, candidates queuety.lane_entry[]
)
LANGUAGE plpgsql AS $$
DECLARE
    batch queuety.lane_entry[];
    bytes bigint;
    reached queuety.lane_entry;
    passed record;
BEGIN
    FOR try IN 1 .. 20 LOOP
        candidates := candidates[:round.wanted - cardinality(round.picked)];
        IF candidates = '{}' THEN
            RETURN;
        END IF;
        bytes := (SELECT sum(c.payload_bytes) FROM unnest(candidates) c);
        IF queuety.overfills_claim(
            round.picked_bytes + bytes, cardinality(round.picked) + cardinality(candidates), round.slots)
        THEN
            round.wanted := cardinality(round.picked) + (
                SELECT count(*) FROM (
                    SELECT c.ordinality, sum(c.payload_bytes) OVER (ORDER BY c.ordinality) AS total
                    FROM unnest(candidates) WITH ORDINALITY c) running
                WHERE NOT queuety.overfills_claim(round.picked_bytes + running.total,
                    cardinality(round.picked) + running.ordinality, round.slots));
            CONTINUE;
        END IF;

        batch := ARRAY(
            SELECT (j.available_at, j.id, j.ctid, j.payload_bytes)::queuety.lane_entry FROM queuety.job j
            WHERE j.ctid = ANY (ARRAY(SELECT c.row_id FROM unnest(candidates) c))
                AND j.claim IS NULL AND j.available_at <= round.at AND NOT queuety.is_past_deadline(j.options)
            FOR UPDATE SKIP LOCKED);
        round.picked := round.picked || batch;
        IF cardinality(batch) = cardinality(candidates) THEN
            round.picked_bytes := round.picked_bytes + bytes;
            RETURN;
        END IF;

        round.picked_bytes := round.picked_bytes + (SELECT coalesce(sum(b.payload_bytes), 0) FROM unnest(batch) b);
        round.wake_at := least(round.wake_at, queuety.recheck_locked_at(round.at));
        reached := candidates[cardinality(candidates)];
        IF batch = '{}' AND try > 1 THEN
            passed := queuety.pass_locked_jobs(
                round, reached, queue_name, level, round.plain_lanes, level || ' ' || queue_name);
            round := passed.round;
            reached := passed.reached;
        END IF;
        candidates := ARRAY(SELECT next FROM queuety.next_in_lanes(
            queue_name, level, round.plain_lanes, reached, round.at,
            round.wanted - cardinality(round.picked), round.cursor -> 'expired' -> 'notes') next);
    END LOOP;
    round.wanted := cardinality(round.picked);  -- the worker comes back at once for the rest
END $$;
