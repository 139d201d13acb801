-- Finding the changes to lines that are next to be applied.
--
-- Applied changes leave dead index entries, which an old snapshot keeps for hours, so a worker must not
-- scan from the front each time. Nor can it just go on from the last number that it saw: a transaction
-- that commits late adds a lower one, and skipping that would let a later job pass.
--
-- So its bookmark has two parts. "numbers" has, for each kind, the lowest change that it saw and left.
-- "running" and "next" name the transactions that it could not see yet. Any other change is theirs.

CREATE OR REPLACE FUNCTION queuety.epoch_microseconds(at timestamptz) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT (date_part('epoch', at) * 1e6)::bigint
$$;

-- A crash of one backend restarts the server under the same postmaster, and resets its statistics.
CREATE OR REPLACE FUNCTION queuety.server_began_at() RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())
$$;

-- For each kind that may have changes, a number that none is below.
CREATE OR REPLACE FUNCTION queuety.lowest_changes(bookmark jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most CONSTANT int := 20000;
    numbers jsonb;
    rows_read bigint;
BEGIN
    -- Transaction ids mean nothing after a crash or on another server.
    IF (bookmark ->> 'server')::timestamptz = queuety.server_began_at() THEN
        SELECT coalesce(jsonb_object_agg(lowest.kind, lowest.number), '{}'), coalesce(sum(lowest.count), 0)
        INTO numbers, rows_read FROM (
            SELECT known.kind, min(known.number) AS number, count(*) FROM (
                SELECT n.key COLLATE "C", n.value::bigint FROM jsonb_each(bookmark -> 'numbers') n
                UNION ALL
                SELECT c.kind, c.number FROM queuety.line_change c
                WHERE c.writer = ANY ((bookmark ->> 'running')::xid8[])
                UNION ALL
                SELECT c.kind, c.number FROM queuety.line_change c WHERE c.writer >= (bookmark ->> 'next')::xid8
                LIMIT most) known (kind, number)
            GROUP BY known.kind) lowest;
    END IF;
    RETURN CASE WHEN rows_read < most THEN numbers
        ELSE '{"leave": 0, "bulk leave": 0, "release": 0, "join": 0, "backlog": 0}' END;
END $$;

-- Returns the changes for one step, when those that it leaves are due, and the bookmark that holds once
-- the step is done. It is STABLE so that all of its statements share the snapshot in that bookmark.
CREATE OR REPLACE FUNCTION queuety.next_changes(INOUT bookmark jsonb, OUT row_ids tid[], OUT due_at timestamptz)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    lowest CONSTANT jsonb := queuety.lowest_changes(bookmark);
    at CONSTANT timestamptz := statement_timestamp();
    numbers jsonb := '{}';
    wanted text;
    room int;
    change record;
BEGIN
    FOREACH wanted IN ARRAY '{leave, bulk leave, release, join, backlog}'::text[] LOOP
        CONTINUE WHEN NOT lowest ? wanted;
        -- A retried job must have left its old place before it gets a new one.
        room := CASE WHEN wanted LIKE '%leave' THEN 2000
            WHEN wanted = 'backlog' AND numbers ?| '{leave, bulk leave}' THEN 0 ELSE 1000 END;
        FOR change IN
            SELECT c.ctid, c.number, CASE WHEN c.ahead_of IS NOT NULL AND queuety.is_awaited(c.job_ids[1])
                THEN 50 ELSE cardinality(c.job_ids) END AS work
            FROM queuety.line_change c WHERE c.kind = wanted AND c.number >= (lowest -> wanted)::bigint
            ORDER BY c.number
        LOOP
            -- The number of a 'release' is the time at which it is due. The backlog never passes a 'join'.
            IF room <= 0 OR change.number > (CASE wanted
                WHEN 'release' THEN queuety.epoch_microseconds(at) WHEN 'backlog' THEN (numbers -> 'join')::bigint END)
            THEN
                numbers := numbers || jsonb_build_object(wanted, change.number);
                due_at := least(due_at, CASE wanted WHEN 'release' THEN to_timestamp(change.number / 1e6) ELSE at END);
                EXIT;
            END IF;
            row_ids := row_ids || change.ctid;
            room := room - change.work;
        END LOOP;
    END LOOP;

    -- A snapshot does not list its own transaction as running, though that may still add changes.
    bookmark := jsonb_build_object(
        'numbers', numbers, 'server', queuety.server_began_at(), 'next', pg_snapshot_xmax(pg_current_snapshot())::text,
        'running', array_remove(
            ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())) || pg_current_xact_id_if_assigned(), NULL)::text);
END $$;
