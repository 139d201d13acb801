-- The jobs with one order key form a line. Each counts the line as one of its waiting_for, until it is
-- the first and a worker releases it. So claims know nothing of order keys, and a line that is delayed
-- or held costs them nothing. The first job keeps its entry until it ends, however often it is put back.
--
-- A dispatch or an ending never touches a line. It appends a change: a 'join' or a 'leave'. Exchanges
-- apply those to queuety.line_entry, a set at a time, and one exchange at a time. With one order for
-- all lines, a job only ever waits for jobs that were placed before it, so only a retry can make a cycle.

-- Applies changes, which the caller has found while it held the lines' lock. `front` is the number of
-- the first change that it leaves in the backlog.
CREATE OR REPLACE FUNCTION queuety.apply_changes(
    row_ids tid[], front bigint, cursor jsonb, OUT ready_ids bigint[], OUT due_at timestamptz
)
LANGUAGE plpgsql AS $$
DECLARE
    left_ids bigint[];
    locked_ids bigint[];
    tries int;
    joins queuety.line_change[];
    later_joins queuety.line_change[];
    first_ids bigint[];
BEGIN
    WITH taken AS (
        DELETE FROM queuety.line_change c WHERE c.ctid = ANY (row_ids)
        RETURNING c.*, c, (c.kind = 'join' AND c.number > front) IS true AS is_later)
    SELECT (SELECT array_agg(id) FROM taken t, unnest(t.job_ids) id WHERE t.kind IN ('leave', 'bulk leave')),
        (SELECT array_agg(id) FROM taken t, unnest(t.job_ids) id WHERE t.kind = 'release'),
        (SELECT max(t.tries) FROM taken t),
        (SELECT array_agg(t.c ORDER BY t.number) FROM taken t WHERE t.keys IS NOT NULL AND NOT t.is_later),
        (SELECT array_agg(t.c) FROM taken t WHERE t.is_later)
    INTO left_ids, locked_ids, tries, joins, later_joins;

    IF left_ids IS NOT NULL THEN
        first_ids := queuety.remove_entries(left_ids);
    END IF;
    IF locked_ids IS NOT NULL THEN
        first_ids := first_ids || queuety.take_unreleased(locked_ids);
    END IF;
    IF later_joins IS NOT NULL THEN
        joins := joins || queuety.pass_backlog(later_joins, front);
    END IF;
    IF joins IS NOT NULL THEN
        first_ids := first_ids || queuety.add_entries(joins);
    END IF;
    IF first_ids IS NOT NULL THEN
        SELECT * INTO ready_ids, due_at FROM queuety.release_firsts(first_ids, tries, cursor);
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
        -- Another worker may have applied some of them before we got the lock.
        next := queuety.next_changes(cursor -> 'lines');
        SELECT * INTO ready_ids, due_at
        FROM queuety.apply_changes(next.row_ids, (next.bookmark -> 'numbers' -> 'backlog')::bigint, cursor);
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
