-- Picking jobs that no limit applies to. They are locked many at a time.

-- Above this size, a claim takes no more jobs than there are free slots.
CREATE OR REPLACE FUNCTION queuety.exceeds_claim_bytes(payload_bytes bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT payload_bytes > 2 * 1024 * 1024
$$;

-- When to try again for a job that was locked. If the transaction that holds it rolls back, no
-- notification is sent, so the worker has to poll.
CREATE OR REPLACE FUNCTION queuety.recheck_locked_at(at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT at + '250 ms'
$$;

-- Locks the candidates. For each one that another transaction has locked first, it takes the next
-- job from the same lanes.
CREATE OR REPLACE FUNCTION queuety.pick_plain(
    INOUT round queuety.claim_round, queue_name text, level int, candidates queuety.lane_entry[]
)
LANGUAGE plpgsql AS $$
DECLARE
    missing int;
    batch queuety.lane_entry[];
    bytes bigint;
BEGIN
    LOOP
        missing := round.wanted - cardinality(round.picked);
        EXIT WHEN missing <= 0 OR candidates = '{}';
        candidates := candidates[:missing];
        bytes := (SELECT sum(c.payload_bytes) FROM unnest(candidates) c);
        IF queuety.exceeds_claim_bytes(round.picked_bytes + bytes) AND round.wanted > round.slots THEN
            round.wanted := greatest(round.slots, cardinality(round.picked) + (
                SELECT count(*) FROM (
                    SELECT sum(c.payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) FROM unnest(candidates) c
                ) running (total) WHERE NOT queuety.exceeds_claim_bytes(round.picked_bytes + total)));
            CONTINUE WHEN round.wanted - cardinality(round.picked) < cardinality(candidates);
        END IF;

        batch := ARRAY(
            SELECT (j.available_at, j.id, j.ctid, j.payload_bytes)::queuety.lane_entry FROM queuety.job j
            WHERE j.ctid = ANY (ARRAY(SELECT c.row_id FROM unnest(candidates) c))
                AND j.claim IS NULL AND j.available_at <= round.at
            FOR UPDATE SKIP LOCKED);
        round.picked := round.picked || batch;
        round.picked_bytes := round.picked_bytes + bytes;
        EXIT WHEN cardinality(batch) = cardinality(candidates);

        round.wake_at := least(round.wake_at, queuety.recheck_locked_at(round.at));
        candidates := ARRAY(SELECT next FROM queuety.next_in_lanes(
            queue_name, level, round.plain_lanes, candidates[cardinality(candidates)], round.at,
            round.wanted - cardinality(round.picked)) next);
    END LOOP;
END $$;
