-- No index lists the queues that have work at a priority, so a worker of all queues has to look at each.
-- With thousands of them, that would cost every claim more than its jobs do. A claim therefore notes
-- gaps in its cursor: stretches of queue names that had nothing for it at a priority.
--
-- A job that is dispatched into a gap is found by its id, and its queue becomes a stop in the gap. One
-- that gets there in another way, as by falling due, waits until the gaps expire. They last 20 times as
-- long as it took to find them, and 2 s at most. They are a bookmark, so no worker sleeps on them.
--
-- The bookmark is {"since", "spent", "until", "newest_id", "levels": {priority: {"gaps", "stops"}}}.
-- "gaps" maps the name before each gap to the name after it, or to null if it reaches the end.

CREATE OR REPLACE FUNCTION queuety.note_gap(cursor jsonb, level int, after text, before text, took interval)
RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    most_gaps CONSTANT int := 100;  -- the cursor travels with every call
    note jsonb := coalesce(cursor -> 'bookmarks' -> 'gaps', jsonb_build_object(
        'since', clock_timestamp(), 'spent', 0, 'levels', '{}'::jsonb,
        'newest_id', coalesce(pg_sequence_last_value('queuety.job_id'), 0)));
    noted jsonb := coalesce(note -> 'levels' -> level::text, '{"gaps": {}, "stops": {}}');
    spent CONSTANT float8 := (note -> 'spent')::float8 + date_part('epoch', took);
    gaps jsonb;
    other_gaps int;
BEGIN
    -- Gaps that overlap become one, so that a name is in one gap at most.
    SELECT coalesce(jsonb_object_agg(g.key, g.value) FILTER (WHERE NOT overlap), '{}') || jsonb_build_object(
            least(after, min(g.key) FILTER (WHERE overlap)),
            CASE WHEN before IS NOT NULL AND count(*) FILTER (WHERE overlap AND g.value IS NULL) = 0
                THEN greatest(before, max(g.value) FILTER (WHERE overlap)) END),
        count(*) FILTER (WHERE NOT overlap)
    INTO gaps, other_gaps
    FROM jsonb_each_text(noted -> 'gaps') g,
        LATERAL (SELECT (g.key < before) IS NOT false AND (after < g.value) IS NOT false) o (overlap);
    IF other_gaps >= most_gaps THEN
        RETURN cursor;
    END IF;
    noted := jsonb_set(noted, '{gaps}', gaps);
    note := jsonb_set(note, ARRAY['levels', level::text], noted) || jsonb_build_object(
        'spent', spent, 'until', (note ->> 'since')::timestamptz + least(20 * spent, 2) * interval '1 s');
    RETURN jsonb_set(cursor, '{bookmarks, gaps}', note);
END $$;

-- The gaps and stops of one priority, sorted for width_bucket's binary search.
CREATE OR REPLACE FUNCTION queuety.gaps_at(cursor jsonb, level int)
RETURNS TABLE (starts text[], ends text[], stops text[])
LANGUAGE sql STABLE AS $$
    SELECT array_agg(gap.key ORDER BY gap.key), array_agg(gap.value ORDER BY gap.key), ARRAY(
        SELECT jsonb_object_keys(cursor -> 'bookmarks' -> 'gaps' -> 'levels' -> level::text -> 'stops') ORDER BY 1)
    FROM jsonb_each_text(cursor -> 'bookmarks' -> 'gaps' -> 'levels' -> level::text -> 'gaps') gap
$$;

-- For a queue that has no more to give.
CREATE OR REPLACE FUNCTION queuety.drop_gap_stop(cursor jsonb, level int, queue_name text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT cursor #- ARRAY['bookmarks', 'gaps', 'levels', level::text, 'stops', queue_name]
$$;

-- For queues that have a new job at this priority. With too many stops, its gaps are dropped instead.
CREATE OR REPLACE FUNCTION queuety.add_gap_stops(cursor jsonb, level int, queues text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    most_stops CONSTANT int := 200;
    path CONSTANT text[] := ARRAY['bookmarks', 'gaps', 'levels', level::text];
    stops CONSTANT jsonb := (
        SELECT (cursor #> path -> 'stops') || jsonb_object_agg(name, true)
        FROM queuety.gaps_at(cursor, level) g, unnest(queues) name, width_bucket(name, g.starts) gap
        WHERE gap > 0 AND (name < g.ends[gap]) IS NOT false);
BEGIN
    RETURN CASE WHEN stops IS NULL THEN cursor
        WHEN (SELECT count(*) FROM jsonb_object_keys(stops)) > most_stops THEN cursor #- path
        ELSE jsonb_set(cursor, path || 'stops'::text, stops) END;
END $$;

-- Drops the gaps if they have expired. Otherwise it adds stops for the jobs that were dispatched since
-- the last claim, reading at most 1,000 of them.
CREATE OR REPLACE FUNCTION queuety.refresh_gaps(cursor jsonb, at timestamptz) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    note CONSTANT jsonb := cursor -> 'bookmarks' -> 'gaps';
    seen_id CONSTANT bigint := note -> 'newest_id';
    last_id CONSTANT bigint := pg_sequence_last_value('queuety.job_id');
    -- Ids that no job shows yet may be about to commit, so they are read again until many follow them.
    newest_id bigint := CASE WHEN last_id > seen_id + 1000 THEN seen_id + 1000 ELSE seen_id END;
    arrived record;
BEGIN
    IF (note ->> 'until')::timestamptz <= at THEN
        RETURN cursor #- '{bookmarks, gaps}';
    ELSIF (last_id > seen_id) IS NOT true THEN
        RETURN cursor;
    END IF;
    FOR arrived IN
        SELECT j.priority AS level, max(j.id) AS newest_id, array_agg(DISTINCT j.queue) AS queues
        FROM queuety.job j WHERE j.id > seen_id AND j.id <= seen_id + 1000 GROUP BY j.priority
    LOOP
        newest_id := greatest(newest_id, arrived.newest_id);
        cursor := queuety.add_gap_stops(cursor, arrived.level, arrived.queues);
    END LOOP;
    RETURN jsonb_set(cursor, '{bookmarks, gaps, newest_id}', to_jsonb(newest_id));
END $$;
