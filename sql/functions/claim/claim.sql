-- A claim picks jobs queue by queue and priority by priority, and then marks them all in one
-- statement. It waits for no lock, so it cannot deadlock or stall behind a user's transaction.

-- Starts a claim. types.sql describes the fields of a round.
CREATE OR REPLACE FUNCTION queuety.begin_round(handlers text[], slots int, wanted int, cursor jsonb)
RETURNS queuety.claim_round
LANGUAGE plpgsql AS $$
DECLARE
    round queuety.claim_round;
BEGIN
    SELECT coalesce(jsonb_object_agg(h.name, h.settings), '{}'),
        coalesce(array_agg(h.lane) FILTER (WHERE NOT h.is_limited), '{}'),
        coalesce(array_agg(h.lane) FILTER (WHERE h.is_limited), '{}'),
        array_agg(h.lane) FILTER (WHERE h.has_steps)
    INTO round.published, round.plain_lanes, round.limited_lanes, round.lanes_with_steps
    FROM (
        SELECT h.name, h.settings, h.lane, h.is_limited OR (
            SELECT true FROM queuety.limit_override o
            WHERE o.kind = 'window' AND o.name = queuety.window_key(h.name, h.settings ->> 'rate_key')
        ) IS NOT NULL AS is_limited,
            (SELECT true FROM queuety.step_handler s WHERE s.name = h.name LIMIT 1) AS has_steps
        FROM queuety.handler h WHERE h.name = ANY (handlers) OFFSET 0) h;

    round.at := clock_timestamp();
    round.slots := slots;
    round.wanted := wanted;
    round.cursor := '{"bookmarks": {}}' || coalesce(cursor, '{}');
    round.picked := '{}';
    round.picked_bytes := 0;
    round.lanes_left := 300;  -- PostgreSQL's lock table has room for only a few thousand locks
    round.budgets_opened := 0;
    round.used_bookmark := false;
    round.is_blocked := false;
    round.is_contended := false;
    round.has_timed_jobs := false;
    IF cursor ? 'expired' THEN
        round := queuety.check_expired_notes(round);
    END IF;
    RETURN CASE WHEN cursor ?| '{locked, passing}' THEN queuety.check_locked_notes(round) ELSE round END;
END $$;

-- Picks from one priority of one queue, and notes when its next delayed job falls due.
CREATE OR REPLACE FUNCTION queuety.pick_level(
    INOUT round queuety.claim_round, queue_name text, level int, has_budget boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    level_key CONSTANT text := level || ' ' || queue_name;
    mark CONSTANT jsonb := queuety.valid_bookmark(round.cursor, level_key, round.at);
    picked_before CONSTANT int := cardinality(round.picked);
    began timestamptz := clock_timestamp();
    entry queuety.lane_entry := queuety.lane_start();
    candidates queuety.lane_entry[] := '{}';
    has_handler_lanes boolean;
    has_limited_lanes boolean;
    wanted CONSTANT int := round.wanted;
    -- Under a budget nothing is claimed ahead. One job beyond the free slots shows whether more wait.
    most CONSTANT int := least(wanted, CASE WHEN has_budget THEN greatest(round.slots, picked_before) + 1 END);
BEGIN
    round.wanted := most;
    SELECT mark IS NOT NULL OR EXISTS (SELECT FROM queuety.last_lane(queue_name, level, 0, 2::bigint << 61)),
        round.limited_lanes <> '{}' OR round.cursor -> 'bookmarks' ? ('lanes ' || level_key)
            OR EXISTS (SELECT FROM queuety.any_limited_lane(queue_name, level))
    INTO has_handler_lanes, has_limited_lanes;
    IF mark IS NOT NULL THEN
        entry := (mark ->> 0, mark ->> 1, NULL, NULL)::queuety.lane_entry;
    END IF;
    IF has_handler_lanes THEN
        entry := greatest(entry, queuety.noted_position(round.cursor -> 'locked' -> 'notes', level_key));
        IF round.cursor ? 'expired' THEN
            round := queuety.note_expired_jobs(round, queue_name, level, round.plain_lanes, entry);
            began := clock_timestamp();
        END IF;
        candidates := ARRAY(SELECT next FROM queuety.next_in_lanes(queue_name, level, round.plain_lanes, entry,
            round.at, round.wanted - picked_before, round.cursor -> 'expired' -> 'notes') next);
        -- Under a budget, a claim often ends short although jobs are left behind the bookmark.
        round.used_bookmark := round.used_bookmark OR (mark IS NOT NULL AND NOT (has_budget AND candidates <> '{}'));
    END IF;
    -- The bookmark goes just before the first candidate, since that one may not get picked. It stays
    -- at least 100 ms in the past, so that it does not pass jobs that are about to commit.
    entry := least(candidates[1], (round.at - interval '100 ms', 0, NULL, NULL)::queuety.lane_entry);
    round.cursor := queuety.move_bookmark(
        round.cursor, level_key, jsonb_build_array(entry.available_at, entry.id - 1), mark, began);

    IF has_limited_lanes OR (has_budget AND candidates <> '{}') THEN
        round := queuety.pick_with_limits(round, queue_name, level, candidates, has_budget, has_limited_lanes);
    ELSIF candidates <> '{}' THEN
        round := queuety.pick_plain(round, queue_name, level, candidates);
    END IF;
    IF round.wanted = most THEN  -- nothing has cut the claim short
        round.wanted := wanted;
    END IF;
    IF has_handler_lanes AND cardinality(round.picked) < round.wanted THEN
        round.wake_at := least(round.wake_at, (
            SELECT next.available_at FROM queuety.next_in_lanes(
                queue_name, level, round.plain_lanes,
                (round.at, 9223372036854775807, NULL, NULL)::queuety.lane_entry, 'infinity', 1) next));
    END IF;
END $$;

-- Buries the picked jobs that could not be sent to a worker; see base/encoding.sql.
CREATE OR REPLACE FUNCTION queuety.bury_unreadable(picked queuety.lane_entry[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM queuety.job j WHERE j.ctid = ANY (ARRAY(SELECT p.row_id FROM unnest(picked) p))
            AND NOT queuety.is_utf8(concat(j.queue, j.options, j.payload)));
BEGIN
    IF ids <> '{}' THEN
        PERFORM queuety.record_failure(id, 0, jsonb_build_object('type', 'InvalidInput', 'message',
            'its payload or an option is not UTF-8, which this SQL_ASCII database let through'))
        FROM unnest(ids) id;
        PERFORM queuety.free_reused_ids(ids);
        PERFORM queuety.archive(array_agg(j.ctid), array_agg('buried'::text))
        FROM queuety.job j WHERE j.id = ANY (ids);
        PERFORM queuety.warn_of_burials(ids);
    END IF;
END $$;

-- Gives the picked jobs to the worker. Returns them in the order in which to run them. The times of
-- their dispatch are an array of their own, since a worker of version 0.1 takes no longer job.
CREATE OR REPLACE FUNCTION queuety.claim_picked(
    round queuety.claim_round, worker queuety.worker, token bigint, OUT jobs json, OUT created_at json
)
LANGUAGE plpgsql AS $$
DECLARE
    published CONSTANT jsonb := round.published;
    at CONSTANT timestamptz := round.at;
    queues CONSTANT text[] := worker.queues;
    holder CONSTANT bigint := worker.id;
    first_ids CONSTANT bigint[] := CASE WHEN cardinality(round.picked) > round.slots THEN round.first_ids END;
BEGIN
    WITH claimed AS (
        UPDATE queuety.job j
        SET claim = token, worker_id = holder, started_at = at, attempts = j.attempts + 1,
            (max_attempts, cost_units, held_group) = (
                SELECT greatest(queuety.max_attempts_in(settings), j.attempts + 1),
                    queuety.cost_in(settings), settings ->> 'concurrency_group'
                FROM (SELECT queuety.merge_settings(published -> j.handler, j.options) OFFSET 0)
                    merged (settings))
        WHERE j.ctid = ANY (ARRAY(SELECT p.row_id FROM unnest(round.picked) p))
        -- Concatenating is faster than json_build_array, which looks up each type for every row.
        RETURNING j.priority, j.available_at, j.id, j.created_at, array_position(queues, j.queue) AS rank, concat_ws(
            ',', j.id, to_json(j.handler), to_json(j.queue), j.attempts, j.max_attempts,
            coalesce(j.options ->> 'timeout', published -> j.handler ->> 'timeout', 'null'), j.losses,
            coalesce(j.batch_id::text, 'null'), coalesce(j.options::text, 'null'), j.payload) AS job
    )
    SELECT coalesce('[[' || string_agg(c.job, '],[') || ']]', '[]')::json, coalesce(json_agg(c.created_at), '[]')
    INTO jobs, created_at FROM (
        SELECT claimed.job, claimed.created_at FROM claimed
        ORDER BY rank, priority DESC, id <> ALL (first_ids), available_at, id) c;
END $$;

-- Only the exchange of schema version 1 calls this, if it was waiting while an upgrade committed.
CREATE OR REPLACE FUNCTION queuety.mark_claimed(round queuety.claim_round, worker queuety.worker, token bigint)
RETURNS text
LANGUAGE sql AS $$
    SELECT c.jobs::text FROM queuety.claim_picked(round, worker, token) c
$$;
