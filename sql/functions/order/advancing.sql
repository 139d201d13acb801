-- The jobs with one order key form a line. Each counts the line as one of its waiting_for, until it is
-- the first and a worker releases it. So claims know nothing of order keys, and a line that is delayed
-- or held costs them nothing. The first job keeps its entry until it ends, however often it is put back.
--
-- A dispatch or an ending never touches a line. It appends a change: a 'join' or a 'leave'. Exchanges
-- apply those to queuety.line_entry, a set at a time, and one exchange at a time. With one order for
-- all lines, a job only ever waits for jobs that joined before it, so only a retry can make a cycle.

-- Applies changes. The caller holds the lines' lock. Those that another worker has applied since the caller
-- found them are simply gone: the snapshot of the caller's own statement keeps their ctids from being reused.
CREATE OR REPLACE FUNCTION queuety.apply_changes(
    row_ids tid[], cursor jsonb, OUT ready_ids bigint[], OUT due_at timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    left_ids bigint[];
    locked_ids bigint[];
    tries int;
    joins queuety.line_change[];
    has_retries boolean;
    first_ids bigint[];
    released record;
BEGIN
    WITH taken AS (DELETE FROM queuety.line_change c WHERE c.ctid = ANY (row_ids) RETURNING c)
    SELECT array_agg(t.id) FILTER (WHERE (t.c).kind = 'leave'), array_agg(t.id) FILTER (WHERE (t.c).kind = 'release'),
        array_agg(t.c) FILTER (WHERE (t.c).kind = 'join'), max((t.c).tries), bool_or((t.c).ahead_of IS NOT NULL)
    INTO left_ids, locked_ids, joins, tries, has_retries
    FROM (SELECT c, unnest(CASE (c).kind WHEN 'join' THEN '{NULL}' ELSE (c).job_ids END) AS id FROM taken) t;

    IF left_ids IS NOT NULL THEN
        first_ids := queuety.remove_entries(left_ids);
    END IF;
    IF locked_ids IS NOT NULL THEN
        first_ids := first_ids || queuety.take_unreleased(locked_ids);
    END IF;
    IF has_retries THEN
        first_ids := first_ids || queuety.append_with_retries(ARRAY(SELECT c FROM unnest(joins) c ORDER BY c.number));
    ELSIF joins IS NOT NULL THEN
        first_ids := first_ids || queuety.append_entries(joins);
    END IF;
    IF first_ids IS NOT NULL THEN
        released := queuety.release_firsts(first_ids, tries, cursor);
        ready_ids := released.ready_ids;
        due_at := released.due_at;
    END IF;
END $$;

-- One step of an exchange, between its reports and its claim. Returns the worker's cursor, the jobs that
-- have become ready, and when the next step is due.
--
-- The cursor keeps the bookmark of order/changes.sql as "lines", but only for a while after it was last
-- of use. So where no job is ordered, a step is one probe of an empty index.
CREATE OR REPLACE FUNCTION queuety.advance_lines(INOUT cursor jsonb, OUT ready_ids bigint[], OUT due_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
    until timestamptz := cursor -> 'lines' ->> 'until';
    moved_at timestamptz := cursor -> 'lines' ->> 'moved_at';
    next record;
    applied record;
BEGIN
    IF (until > began) IS NOT true THEN
        cursor := cursor - 'lines';
        PERFORM FROM queuety.line_change c ORDER BY c.kind, c.number LIMIT 1;
        IF NOT FOUND AND clock_timestamp() < began + '2 ms' THEN
            RETURN;
        END IF;
        until := began + (clock_timestamp() - began) * 100;
    END IF;

    next := queuety.next_changes(cursor -> 'lines');
    IF next.row_ids IS NOT NULL THEN
        IF NOT pg_try_advisory_xact_lock(1903519097, 5) THEN
            due_at := statement_timestamp();
            RETURN;
        END IF;
        applied := queuety.apply_changes(next.row_ids, cursor);
        ready_ids := applied.ready_ids;
        due_at := applied.due_at;
        IF cursor -> 'bookmarks' ? 'gaps' THEN
            cursor := queuety.stop_at_queues(cursor, ready_ids);
        END IF;
        until := began + '5 s';
        moved_at := CASE WHEN ready_ids IS NULL THEN moved_at ELSE clock_timestamp() END;
    END IF;
    due_at := least(due_at, next.due_at);
    cursor := coalesce(cursor, '{}')
        || jsonb_build_object('lines', next.bookmark || jsonb_build_object('until', until, 'moved_at', moved_at));
END $$;
