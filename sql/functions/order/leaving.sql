-- Giving up a place in a line. Like joining, this only appends to queuety.line_change. So it works in a
-- user's transaction, at any isolation level, and holds up no other line while that stays open.

-- Leaves may be applied in any order. Those of a large cancellation are a kind of their own, so that
-- other lines do not wait for them.
CREATE OR REPLACE FUNCTION queuety.leave_lines(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT bigint := queuety.epoch_microseconds(clock_timestamp());
BEGIN
    INSERT INTO queuety.line_change (kind, number, job_ids)
    SELECT CASE WHEN cardinality(job_ids) > 1000 THEN 'bulk leave' ELSE 'leave' END,
        at + start / 200, job_ids[start:start + 199]
    FROM generate_series(1, cardinality(job_ids), 200) start;
END $$;

-- Whether an ordered job that ends with this status keeps its place.
CREATE OR REPLACE FUNCTION queuety.holds_line(status text, options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT status IS NOT DISTINCT FROM 'buried' AND options ->> 'on_burial' IS DISTINCT FROM 'continue'
$$;

-- For ordered jobs that have just been buried, and keep their places.
CREATE OR REPLACE FUNCTION queuety.hold_lines(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.held_line
    SELECT h.id, h.options ->> 'order_key', h.queue FROM queuety.history h WHERE h.id = ANY (job_ids);
END $$;

-- For buried jobs that will never be retried. The caller has locked their rows of history.
CREATE OR REPLACE FUNCTION queuety.free_held_lines(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    holder_ids bigint[];
BEGIN
    WITH freed AS (DELETE FROM queuety.held_line h WHERE h.job_id = ANY (job_ids) RETURNING h.job_id)
    SELECT array_agg(f.job_id) INTO holder_ids FROM freed f;
    PERFORM queuety.leave_lines(holder_ids) WHERE holder_ids IS NOT NULL;
END $$;

-- A buried job keeps its line when it is given another id; see admin/sequences.sql.
CREATE OR REPLACE FUNCTION queuety.renumber_held_line(old_id bigint, new_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    WITH held AS (UPDATE queuety.held_line h SET job_id = new_id WHERE h.job_id = old_id RETURNING h.key)
    UPDATE queuety.line_entry e SET job_id = new_id
    WHERE e.job_id = old_id AND e.is_first AND e.key || '' = (SELECT held.key FROM held);
END $$;
