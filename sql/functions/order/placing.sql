-- Adding entries to lines, and removing them. The caller holds the lines' lock. Each function returns
-- the jobs that have become the first of their lines, and are to be released.

-- Removes these jobs' entries. The search for the next entry starts at the one that has left, and so
-- passes none of the dead entries at the front of its line.
--
-- A line that has become empty gets an end mark. Without it, the next job to join would read every dead
-- entry of its key, only to learn that there is no live one.
CREATE OR REPLACE FUNCTION queuety.remove_entries(job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT bigint := queuety.epoch_microseconds(clock_timestamp());
    fronts queuety.line_entry[];
    first_ids bigint[];
BEGIN
    WITH removed AS (DELETE FROM queuety.line_entry e WHERE e.job_id = ANY (job_ids) RETURNING e)
    SELECT array_agg(r.e) INTO fronts FROM removed r WHERE (r.e).is_first;

    WITH line AS MATERIALIZED (
        SELECT front.key, front.position, next.* FROM unnest(fronts) front LEFT JOIN LATERAL (
            SELECT e.ctid AS row_id, e.job_id, e.is_released FROM queuety.line_entry e
            WHERE e.key = front.key AND (e.position, e.rank) > (front.position, front.rank)
            ORDER BY e.position, e.rank LIMIT 1) next ON true
    ), promoted AS (
        UPDATE queuety.line_entry e SET is_first = true, is_released = true
        WHERE e.ctid = ANY (ARRAY(SELECT l.row_id FROM line l WHERE l.row_id IS NOT NULL))
    ), marked AS (
        INSERT INTO queuety.line_entry (key, position, is_first, is_released)
        SELECT l.key, greatest(l.position, at) + 1, false, false FROM line l WHERE l.row_id IS NULL
    )
    SELECT array_agg(l.job_id) INTO first_ids FROM line l WHERE NOT l.is_released;
    RETURN first_ids;
END $$;

-- The entry at the back of a line, or its end mark. The planner inlines it.
CREATE OR REPLACE FUNCTION queuety.last_entry(order_key text) RETURNS SETOF queuety.line_entry
LANGUAGE sql STABLE AS $$
    SELECT e.* FROM queuety.line_entry e WHERE e.key = order_key COLLATE "C"
    ORDER BY e.position DESC, e.rank DESC LIMIT 1
$$;

-- Puts the jobs of these changes at the back of their lines, except those that have ended meanwhile.
-- Positions follow the clock, so that they come after the dead entries of a line that has no end mark.
CREATE OR REPLACE FUNCTION queuety.append_entries(joins queuety.line_change[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    at CONSTANT bigint := queuety.epoch_microseconds(clock_timestamp());
    first_ids bigint[];
BEGIN
    WITH line AS (
        SELECT job.key, array_agg(job.id) AS job_ids FROM (
            SELECT listed.id, listed.key COLLATE "C" FROM unnest(joins) c, unnest(c.job_ids, c.keys) listed (id, key)
            WHERE (SELECT true FROM queuety.job j WHERE j.id = listed.id)
            ORDER BY 2, c.number, listed.id) job
        GROUP BY job.key
    ), added AS (
        INSERT INTO queuety.line_entry (job_id, key, position, is_first, is_released)
        SELECT job.id, job.key, job.start + job.place, job.is_empty AND job.place = 1, job.is_empty AND job.place = 1
        FROM (
            -- In FROM, unnest would set up a store of rows for each line.
            SELECT line.key, greatest(last.position, at) AS start, last.job_id IS NULL AS is_empty,
                unnest(line.job_ids) AS id, generate_series(1, cardinality(line.job_ids)) AS place
            FROM line LEFT JOIN LATERAL queuety.last_entry(line.key) last ON true) job
        RETURNING job_id, is_first
    )
    SELECT array_agg(a.job_id) INTO first_ids FROM added a WHERE a.is_first;
    RETURN first_ids;
END $$;

CREATE OR REPLACE FUNCTION queuety.is_awaited(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM queuety.dependency d WHERE d.parent_id = job_id);
END $$;

-- The first entry of its own line that waits for a retried job, or NULL. It looks for descendants once
-- more, since the retry's transaction may not have seen them all.
CREATE OR REPLACE FUNCTION queuety.first_awaiting(retry queuety.line_change) RETURNS queuety.line_entry
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT e FROM unnest(retry.ahead_of || queuety.waiting_descendants(retry.job_ids[1], 1000)) id,
            LATERAL (SELECT * FROM queuety.line_entry own WHERE own.job_id = id OFFSET 0) e
        WHERE e.key = retry.keys[1] ORDER BY e.position, e.rank LIMIT 1);
END $$;

-- Puts a retried job just ahead of the first job that waits for it, or else at the back. If that job was
-- the first, it stays released: it cannot start before the retried one has completed.
CREATE OR REPLACE FUNCTION queuety.insert_retried(retry queuety.line_change) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    retried_id CONSTANT bigint := retry.job_ids[1];
    follower CONSTANT queuety.line_entry := queuety.first_awaiting(retry);
    last CONSTANT queuety.line_entry := (SELECT e FROM queuety.last_entry(retry.keys[1]) e);
    goes_first CONSTANT boolean := coalesce(follower.is_first, last.job_id IS NULL);
BEGIN
    INSERT INTO queuety.line_entry (job_id, key, position, rank, is_first, is_released)
    SELECT retried_id, retry.keys[1],
        coalesce(follower.position, greatest(last.position, queuety.epoch_microseconds(clock_timestamp())) + 1),
        -- It comes after the retried jobs that went ahead of the same follower.
        coalesce((
            SELECT e.rank + 1 FROM queuety.line_entry e
            WHERE e.key = follower.key AND e.position = follower.position AND e.rank < follower.rank
            ORDER BY e.rank DESC LIMIT 1), 0),
        goes_first, goes_first
    FROM queuety.job j WHERE j.id = retried_id;
    IF NOT (FOUND AND goes_first) THEN
        RETURN NULL;
    END IF;
    UPDATE queuety.line_entry e SET is_first = false WHERE e.job_id = follower.job_id;
    RETURN ARRAY[retried_id];
END $$;

-- Applies joins, which are in order of number. All but those of retried jobs with children go as sets.
CREATE OR REPLACE FUNCTION queuety.add_entries(joins queuety.line_change[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    first_ids bigint[];
    done int := 0;
    next int;
BEGIN
    FOR next IN
        SELECT c.ordinality FROM unnest(joins) WITH ORDINALITY c
        WHERE c.ahead_of IS NOT NULL AND queuety.is_awaited(c.job_ids[1])
    LOOP
        first_ids := first_ids || queuety.append_entries(joins[done + 1:next - 1]);
        first_ids := first_ids || queuety.insert_retried(joins[next]);
        done := next;
    END LOOP;
    RETURN first_ids || queuety.append_entries(joins[done + 1:]);
END $$;

-- Deletes end marks and notes of the backlog, so that a key leaves nothing behind. Returns whether it
-- should go on soon.
CREATE OR REPLACE FUNCTION queuety.tidy_lines(most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    has_more CONSTANT boolean := queuety.delete_backlog_keys(most);
    deleted bigint;
BEGIN
    DELETE FROM queuety.line_entry e WHERE e.ctid = ANY (ARRAY(
        SELECT free.ctid FROM queuety.line_entry free WHERE free.ctid = ANY (ARRAY(
            SELECT mark.ctid FROM queuety.line_entry mark WHERE mark.job_id IS NULL LIMIT most))
        FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN has_more OR deleted = most;
END $$;
