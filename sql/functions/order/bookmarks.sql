-- Keeping lines moving while claims start from bookmarks, as they do under an old snapshot.

-- The earliest due time at which a claim with this cursor would find the job; see claim/bookmarks.sql.
-- A job that has waited in line is older than those that were claimed meanwhile. Left behind the
-- bookmark, it would wait until that expires, and so would each job after it.
CREATE OR REPLACE FUNCTION queuety.due_after_bookmark(
    mark jsonb, caught_up_at timestamptz, available_at timestamptz, id bigint
) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN mark ->> 0 IS NULL THEN available_at
        ELSE greatest(available_at, caught_up_at, (mark ->> 0)::timestamptz
            + CASE WHEN id > (mark ->> 1)::bigint THEN interval '0' ELSE interval '1 microsecond' END) END
$$;

-- Keeps a worker of all queues from jumping the queues of these jobs; see claim/queue_gaps.sql.
CREATE OR REPLACE FUNCTION queuety.stop_at_queues(INOUT cursor jsonb, ready_ids bigint[])
LANGUAGE plpgsql AS $$
DECLARE
    ready record;
BEGIN
    FOR ready IN
        SELECT j.priority, array_agg(DISTINCT j.queue) AS queues FROM queuety.job j
        WHERE j.id = ANY (ready_ids) GROUP BY j.priority
    LOOP
        cursor := queuety.add_gap_stops(cursor, ready.priority, ready.queues);
    END LOOP;
END $$;

-- For a claim that used bookmarks and came out short, as the claims for a few long lines always do. Its
-- worker would now scan from the front, and so once for each job. While lines are moving it keeps its
-- bookmarks instead, and comes back when they expire or the lines have stood still for 250 ms.
--
-- "caught_up_at" lets the next jobs that it releases, and with them its bookmarks, move past the dead
-- entries of all that were claimed before. It stays 100 ms in the past, as bookmarks do.
CREATE OR REPLACE FUNCTION queuety.keep_bookmarks(INOUT round queuety.claim_round, INOUT due_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    keep_until CONSTANT timestamptz := least(
        coalesce((round.cursor -> 'lines' ->> 'moved_at')::timestamptz, '-infinity') + '250 ms',
        (SELECT min((b.value ->> 'until')::timestamptz) FROM jsonb_each(round.cursor -> 'bookmarks') b
         WHERE (b.value ->> 'until')::timestamptz > round.at));
BEGIN
    IF keep_until > round.at THEN
        round.used_bookmark := false;
        round.wake_at := least(round.wake_at, keep_until);
        round.cursor := jsonb_set(round.cursor, '{lines, caught_up_at}', to_jsonb(round.at - interval '100 ms'));
        due_at := least(due_at, keep_until);
    END IF;
END $$;
