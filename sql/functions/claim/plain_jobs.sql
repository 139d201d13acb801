-- Picking jobs that no limit applies to. They are locked many at a time.

-- Whether a claim holds so many bytes that it should look no further ahead.
CREATE OR REPLACE FUNCTION queuety.is_heavy(payload_bytes bigint) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT payload_bytes > 2 * 1024 * 1024
$$;

-- When to look again at a job that was locked: a transaction that rolls back tells nobody.
CREATE OR REPLACE FUNCTION queuety.after_lock(at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT at + '250 ms'
$$;

-- Locks the candidates, and goes on down the lanes for as many as other workers took first.
CREATE OR REPLACE FUNCTION queuety.pick_plain(
    INOUT round queuety.claim_round, queue_name text, level int, candidates queuety.place[]
)
LANGUAGE plpgsql AS $$
DECLARE
    missing int;
    batch queuety.place[];
    bytes bigint;
BEGIN
    LOOP
        missing := round.wanted - cardinality(round.picked);
        EXIT WHEN missing <= 0 OR candidates = '{}';
        candidates := candidates[:missing];
        bytes := (SELECT sum(c.payload_bytes) FROM unnest(candidates) c);
        IF queuety.is_heavy(round.picked_bytes + bytes) AND round.wanted > round.slots THEN
            round.wanted := greatest(round.slots, cardinality(round.picked) + (
                SELECT count(*) FROM (
                    SELECT sum(c.payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) FROM unnest(candidates) c
                ) running (total) WHERE NOT queuety.is_heavy(round.picked_bytes + total)));
            CONTINUE WHEN round.wanted - cardinality(round.picked) < cardinality(candidates);
        END IF;

        batch := ARRAY(
            SELECT (j.available_at, j.id, j.ctid, j.payload_bytes)::queuety.place FROM queuety.job j
            WHERE j.ctid = ANY (ARRAY(SELECT c.row_id FROM unnest(candidates) c))
                AND j.claim IS NULL AND j.available_at <= round.at
            FOR UPDATE SKIP LOCKED);
        round.picked := round.picked || batch;
        round.picked_bytes := round.picked_bytes + bytes;
        EXIT WHEN cardinality(batch) = cardinality(candidates);

        round.wake_at := least(round.wake_at, queuety.after_lock(round.at));
        candidates := ARRAY(SELECT next FROM queuety.next_in_lanes(
            queue_name, level, round.plain_lanes, candidates[cardinality(candidates)], round.at,
            round.wanted - cardinality(round.picked)) next);
    END LOOP;
END $$;
