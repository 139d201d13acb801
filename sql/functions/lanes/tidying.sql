-- Deleting what the directory no longer needs. Each function does one short step for maintain(), and
-- returns whether it should go on soon.

-- The ids of the rows in the table's next few pages. These tables have no key to sweep by.
CREATE OR REPLACE FUNCTION queuety.next_pages(table_name regclass, pages int, OUT first_row tid, OUT end_row tid)
LANGUAGE plpgsql AS $$
DECLARE
    size CONSTANT bigint := pg_relation_size(table_name) / current_setting('block_size')::int;
    swept CONSTANT bigint := coalesce(queuety.swept_to(table_name::text)::bigint, 0);
    first CONSTANT bigint := CASE WHEN swept < size THEN swept ELSE 0 END;
BEGIN
    first_row := format('(%s,0)', first);
    end_row := format('(%s,0)', first + pages);
    PERFORM queuety.move_sweep(table_name::text, CASE WHEN first + pages < size THEN (first + pages)::text END);
END $$;

-- Claims see to the arrivals and lanes of their own queues. This is for those that no claim comes to,
-- such as a paused queue's, or a delayed lane whose jobs were cancelled.
CREATE OR REPLACE FUNCTION queuety.fold_left_arrivals() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    pages CONSTANT record := queuety.next_pages('queuety.arrival', 12);
    row_ids CONSTANT tid[] := ARRAY(
        SELECT a.ctid FROM queuety.arrival a WHERE a.ctid >= pages.first_row AND a.ctid < pages.end_row);
BEGIN
    PERFORM queuety.fold_arrivals(row_ids, clock_timestamp()) WHERE row_ids <> '{}';
    RETURN row_ids <> '{}' AND queuety.swept_to('queuety.arrival') IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION queuety.has_ready_job(lane queuety.lane) RETURNS SETOF boolean
LANGUAGE sql STABLE AS $$
    SELECT true FROM queuety.next_in_lane(lane.queue COLLATE "default", lane.priority, lane.lane,
        queuety.just_before(lane.first_at, lane.first_id), 1)
$$;

-- As a claim does, it locks a lane before it takes the look that decides.
CREATE OR REPLACE FUNCTION queuety.delete_empty_lanes() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 2000;
    pages CONSTANT record := queuety.next_pages('queuety.lane', 20);
    row_ids tid[];
    emptied int;
BEGIN
    DELETE FROM queuety.lane l WHERE l.ctid = ANY (ARRAY(
        SELECT e.ctid FROM queuety.lane e WHERE e.turn_at = 'infinity' ORDER BY e.changed_at LIMIT most
        FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS emptied = ROW_COUNT;

    row_ids := ARRAY(
        SELECT l.ctid FROM queuety.lane l WHERE l.ctid >= pages.first_row AND l.ctid < pages.end_row
            AND (SELECT * FROM queuety.has_ready_job(l)) IS NULL
        FOR UPDATE SKIP LOCKED);
    DELETE FROM queuety.lane l WHERE l.ctid = ANY (row_ids) AND (SELECT * FROM queuety.has_ready_job(l)) IS NULL;
    RETURN emptied = most OR (FOUND AND queuety.swept_to('queuety.lane') IS NOT NULL);
END $$;

-- Gates, reservations and running lists are deleted under their limits' locks, of which a step takes few.
CREATE OR REPLACE FUNCTION queuety.delete_limit_state() RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 100;
    gates CONSTANT record := queuety.next_pages('queuety.gate', 20);
    reservations CONSTANT record := queuety.next_pages('queuety.reservation', 20);
    lists_after CONSTANT bigint := coalesce(queuety.swept_to('running lists')::bigint, -9223372036854775807);
    ids bigint[];
    row_ids tid[];
    has_more boolean;
BEGIN
    row_ids := ARRAY(
        SELECT unused.ctid FROM (
            (SELECT g.ctid, g.limit_key FROM queuety.gate g WHERE g.opens_at = 'infinity'
             ORDER BY g.changed_at LIMIT most)
            UNION ALL
            SELECT g.ctid, g.limit_key FROM queuety.gate g
            WHERE g.ctid >= gates.first_row AND g.ctid < gates.end_row AND isfinite(g.opens_at)
                AND (SELECT true FROM queuety.lane l WHERE l.gate = g.id ORDER BY l.waiting_since DESC LIMIT 1) IS NULL
            LIMIT most) unused
        WHERE pg_try_advisory_xact_lock(unused.limit_key));
    DELETE FROM queuety.gate g WHERE g.ctid = ANY (row_ids)
        AND (SELECT true FROM queuety.lane l WHERE l.gate = g.id ORDER BY l.waiting_since DESC LIMIT 1) IS NULL;
    has_more := cardinality(row_ids) > most / 2;

    row_ids := ARRAY(
        SELECT ended.ctid FROM (
            SELECT r.ctid, r.limit_key FROM queuety.reservation r
            WHERE r.ctid >= reservations.first_row AND r.ctid < reservations.end_row
                AND (SELECT j.xmin = r.job_version FROM queuety.job j WHERE j.id = r.job_id) IS NOT true
            LIMIT most) ended
        WHERE pg_try_advisory_xact_lock(ended.limit_key));
    DELETE FROM queuety.reservation r WHERE r.ctid = ANY (row_ids);
    has_more := has_more OR cardinality(row_ids) > most / 2;

    -- A list that is still needed comes back, at the cost of one slow count.
    ids := ARRAY(SELECT r.id FROM queuety.running_list r WHERE r.id > lists_after ORDER BY r.id LIMIT most);
    row_ids := ARRAY(
        SELECT list.ctid FROM unnest(ids) AS swept (id), LATERAL (
            SELECT r.ctid, r.limit_key FROM queuety.running_list r WHERE r.id = swept.id
            ORDER BY r.changed_at DESC LIMIT 1) list
        WHERE pg_try_advisory_xact_lock(list.limit_key));
    DELETE FROM queuety.running_list r WHERE r.ctid = ANY (row_ids);
    PERFORM queuety.move_sweep('running lists', ids[most]::text);
    RETURN has_more OR cardinality(ids) = most;
END $$;

CREATE OR REPLACE FUNCTION queuety.tidy_lanes() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN true = ANY (ARRAY[queuety.fold_left_arrivals(), queuety.delete_empty_lanes(), queuety.delete_limit_state()]);
END $$;
