-- Finding the lanes that tell most about limits, and how many jobs wait in them.
--
-- No table lists groups and windows: they are in the settings of handlers and jobs. All jobs of a lane have
-- the same ones (see base/lanes.sql), so its first job speaks for it. Where there are too many lanes to
-- read, those are chosen that are parked at a gate, hold a reservation, have running jobs or are longest.

CREATE OR REPLACE FUNCTION queuety.names_limit(options jsonb, search text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT search IS NULL OR strpos(lower(options ->> 'concurrency_group'), lower(search)) > 0
        OR strpos(lower(options ->> 'rate_key'), lower(search)) > 0
$$;

-- The lane that has waited longest at a gate.
CREATE OR REPLACE FUNCTION queuety.first_at_gate(gate_id bigint) RETURNS TABLE (queue text, priority int, lane bigint)
LANGUAGE sql STABLE AS $$
    SELECT l.queue COLLATE "default", l.priority, l.lane FROM queuety.lane l
    WHERE l.gate = gate_id ORDER BY l.waiting_since LIMIT 1
$$;

-- Lanes that a limit is likely to be holding back. Windows and groups each get their share.
CREATE OR REPLACE FUNCTION queuety.held_lanes(most int) RETURNS TABLE (queue text, priority int, lane bigint)
LANGUAGE sql STABLE AS $$
    SELECT l.* FROM (VALUES (true), (false)) kind (is_window), LATERAL (
        SELECT g.id FROM (SELECT g.id, g.is_window, g.opens_at FROM queuety.gate g LIMIT 250000) g
        WHERE g.is_window = kind.is_window AND isfinite(g.opens_at) LIMIT most) g,
        queuety.first_at_gate(g.id) l
    UNION ALL
    SELECT j.* FROM (SELECT r.job_id FROM queuety.reservation r LIMIT most) r,
        LATERAL (SELECT j.queue, j.priority, j.lane FROM queuety.job j WHERE j.id = r.job_id LIMIT 1) j
    UNION ALL
    (SELECT f.queue, f.priority, f.lane FROM queuety.lane_fronts(ARRAY(
        SELECT b.name FROM queuety.budget b WHERE b.kind = 'queue'
        INTERSECT SELECT j.queue FROM queuety.job j WHERE j.worker_id IS NOT NULL LIMIT most)) f LIMIT most)
$$;

-- The lanes of the group or rate key with just this name. A lane's number is a hash, so this tries the name
-- in the place of other tenants' names. Its gates may know further lanes.
CREATE OR REPLACE FUNCTION queuety.lanes_named(name text) RETURNS TABLE (queue text, priority int, lane bigint)
LANGUAGE sql STABLE AS $$
    WITH tenant AS (
        SELECT DISTINCT j.queue, j.priority, j.handler, jsonb_strip_nulls(jsonb_build_object(
            'concurrency_group', j.options -> 'concurrency_group', 'concurrency_limit', j.options -> 'concurrency_limit',
            'rate_key', j.options -> 'rate_key', 'rate_limit', j.options -> 'rate_limit',
            'rate_window', j.options -> 'rate_window')) || jsonb_object(renamed.keys, ARRAY[name, name]) AS options
        FROM queuety.spaced_pages('queuety.job', 500) page, LATERAL (
            SELECT j.queue, j.priority, j.handler, j.options FROM queuety.job j
            WHERE j.ctid >= page.low AND j.ctid < page.high AND j.lane + 0 < 0 LIMIT 2) j,
            (VALUES ('{concurrency_group, concurrency_group}'::text[]), ('{rate_key, rate_key}'),
                ('{concurrency_group, rate_key}')) renamed (keys)
        WHERE j.options ?& renamed.keys
    )
    SELECT t.queue, t.priority, queuety.step_lane(queuety.lane_for(t.handler, t.options), has_steps)
    FROM tenant t, unnest('{false, true}'::boolean[]) has_steps
    UNION ALL
    SELECT l.* FROM (
        SELECT g.id FROM queuety.gate g WHERE g.limit_key IN (
            queuety.limit_lock_key('group', name), queuety.limit_lock_key('window', queuety.window_key(NULL, name)))
        LIMIT 100) g, queuety.first_at_gate(g.id) l
$$;

-- The chosen lanes, each with the options of its first job. That is a running job if the lane has no other.
-- `due` counts its ready jobs that are due, with an accuracy as in sampling.sql. is_complete says that
-- no lane with such a job, of those that the search is for, was left out.
CREATE OR REPLACE FUNCTION queuety.telling_lanes(search text, most int)
RETURNS TABLE (
    queue text, handler text, options jsonb, first_due_at timestamptz, due bigint, accuracy text, is_complete boolean
)
LANGUAGE plpgsql STABLE SET work_mem = '32MB' AS $$
#variable_conflict use_column
DECLARE
    -- A search groups few of the rows that it reads, and so has time for more pages.
    pages CONSTANT int := CASE WHEN search IS NULL THEN most * 3 / 2 ELSE 4000 END;
    is_all_read CONSTANT boolean := queuety.fits_in_sample('queuety.job', pages);
    most_rows CONSTANT int := 50000;
    -- Any other handler's own lane has no limit but its queue's budget.
    limited_lanes CONSTANT bigint[] := ARRAY(
        SELECT queuety.step_lane(queuety.handler_lane(h.name), has_steps)
        FROM queuety.handler h, unnest('{false, true}'::boolean[]) has_steps
        WHERE h.is_limited OR queuety.is_set_at_run_time('window', queuety.window_key(h.name, NULL)));
    -- The search may also be for a limit that jobs come under through their queue or their handler.
    queues CONSTANT text[] := ARRAY(
        SELECT b.name FROM queuety.budget b WHERE b.kind = 'queue' AND strpos(lower(b.name), lower(search)) > 0 LIMIT 100);
    handlers CONSTANT text[] := search || ARRAY(
        SELECT h.name FROM queuety.handler h
        WHERE strpos(lower(h.name), lower(search)) > 0 OR (search IS NOT NULL AND queuety.names_limit(h.settings, search))
        LIMIT 100);
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    RETURN QUERY
    WITH sampled AS MATERIALIZED (
        SELECT s.queue, s.priority, s.lane, sum(s.jobs) AS due, sum(s.jobs * s.jobs) AS squares,
            sum(count(*)) OVER () = most_rows AS is_cut
        FROM (
            SELECT j.queue, j.priority, j.lane, (j.count * page.weight)::float8 AS jobs
            FROM queuety.spaced_pages('queuety.job', pages) page, LATERAL (
                SELECT j.queue, j.priority, j.lane, count(*) FROM queuety.job j
                WHERE j.ctid >= page.low AND j.ctid < page.high AND j.claim IS NULL AND j.waiting_for + 0 = 0
                    AND j.available_at <= at
                    AND (queuety.names_limit(j.options, search) OR j.queue = ANY (queues) OR j.handler = ANY (handlers))
                GROUP BY 1, 2, 3) j
            LIMIT most_rows) s
        GROUP BY 1, 2, 3
    ), walked AS MATERIALIZED (
        SELECT f.queue, f.priority, f.lane FROM queuety.lane_fronts((queuety.ready_queues())[:most]) f LIMIT most
    ), chosen AS MATERIALIZED (
        SELECT c.queue, c.priority, c.lane, max(c.due) AS sampled, max(c.squares) AS squares, max(c.running) AS running,
            row_number() OVER (ORDER BY c.lane < 0 OR c.lane = ANY (limited_lanes) DESC, max(c.due) DESC NULLS LAST) AS place
        FROM (
            (SELECT s.queue, s.priority, s.lane, s.due, CASE WHEN NOT s.is_cut THEN s.squares END AS squares,
                NULL::bigint AS running
             FROM sampled s ORDER BY s.lane < 0 OR s.lane = ANY (limited_lanes) DESC, s.due DESC LIMIT most)
            UNION ALL
            (SELECT j.queue, j.priority, j.lane, NULL, NULL, min(j.id) FROM queuety.job j
             WHERE j.worker_id IS NOT NULL
                AND (queuety.names_limit(j.options, search) OR j.queue = ANY (queues) OR j.handler = ANY (handlers))
             GROUP BY 1, 2, 3 ORDER BY count(*) DESC LIMIT most)
            UNION ALL
            SELECT l.*, NULL, NULL, NULL FROM (
                SELECT * FROM walked
                UNION ALL SELECT * FROM queuety.held_lanes(most / 2)
                UNION ALL SELECT * FROM queuety.lanes_named(search) WHERE search IS NOT NULL) l) c
        GROUP BY 1, 2, 3
    )
    SELECT c.queue, first.handler, first.options, CASE WHEN counted.due > 0 THEN first.available_at END,
        CASE WHEN counted.due = bound.cap AND bound.is_sampled THEN greatest(c.sampled, counted.due)
            ELSE counted.due END::bigint,
        CASE WHEN counted.due < bound.cap OR (is_all_read AND bound.is_sampled) THEN 'exact'
            WHEN bound.is_sampled THEN 'estimate' ELSE 'at least' END,
        (SELECT count(*) < most FROM walked) OR (is_all_read AND (SELECT count(*) <= most AND NOT bool_or(is_cut) IS true FROM sampled))
    FROM chosen c, LATERAL (
        (SELECT j.handler, j.options, j.available_at FROM queuety.job j
         WHERE j.claim IS NULL AND j.waiting_for = 0 AND (j.queue, j.priority, j.lane) = (c.queue, c.priority, c.lane)
         ORDER BY j.available_at, j.id LIMIT 1)
        UNION ALL
        SELECT j.handler, j.options, NULL FROM queuety.job j WHERE j.id = c.running
        LIMIT 1
    ) first, LATERAL (
        SELECT CASE WHEN c.place <= 10 THEN 3000 ELSE (SELECT 20 + 20000 / count(*) FROM chosen) END,
            (is_all_read AND c.squares IS NOT NULL) OR queuety.is_well_sampled(c.sampled, c.squares)
    ) bound (cap, is_sampled), LATERAL (
        SELECT count(*) FROM (
            SELECT FROM queuety.job j
            WHERE j.claim IS NULL AND j.waiting_for = 0 AND (j.queue, j.priority, j.lane) = (c.queue, c.priority, c.lane)
                AND j.available_at <= at
            ORDER BY j.available_at LIMIT bound.cap) due
    ) counted (due)
    WHERE queuety.names_limit(first.options, search) OR c.queue = ANY (queues) OR first.handler = ANY (handlers)
        OR strpos(lower(first.handler), lower(search)) > 0;
END $$;
