-- Making running jobs pending again.

-- The caller has locked the jobs. The arrays are parallel. A job whose due time or error is NULL keeps
-- the one that it has. With a refund, the attempt that has just ended does not count. A job's
-- options count its snoozes.
--
-- A job with `waits` is suspended, and its options name them until it is woken or put back again. If it has
-- no due time, it counts them as one thing that it is waiting_for, and so is in no claim's way.
CREATE OR REPLACE FUNCTION queuety.put_back_jobs(
    row_ids tid[], due_times timestamptz[], refunds boolean[], loss_counts int[], last_errors text[],
    snoozes boolean[], waits jsonb[] = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    limited bigint[];
    groups text[];
    queues text[];
    watched_ids bigint[];
BEGIN
    -- The update's RETURNING would show the groups only after they have been cleared.
    SELECT array_agg(j.id) FILTER (WHERE j.lane < 0),
        array_agg(DISTINCT j.held_group COLLATE "C") FILTER (WHERE j.held_group IS NOT NULL),
        array_agg(DISTINCT j.queue COLLATE "C"), array_agg(j.id) FILTER (WHERE j.options ? 'expires_at')
    INTO limited, groups, queues, watched_ids FROM queuety.job j WHERE j.ctid = ANY (row_ids);

    UPDATE queuety.job j
    SET claim = NULL, worker_id = NULL, cost_units = NULL, held_group = NULL, verdict = NULL,
        available_at = coalesce(back.due, j.available_at), attempts = j.attempts - back.refund::int,
        started_at = CASE WHEN j.attempts > back.refund::int THEN j.started_at END,
        losses = back.losses, last_error = coalesce(back.last_error, j.last_error),
        waiting_for = (back.waits IS NOT NULL AND back.due IS NULL)::int,
        options = CASE
            WHEN back.waits IS NOT NULL THEN coalesce(j.options, '{}') || jsonb_build_object('waits', back.waits)
            WHEN back.is_snooze THEN coalesce(j.options - 'waits', '{}')
                || jsonb_build_object('snoozes', coalesce((j.options -> 'snoozes')::bigint, 0) + 1)
            ELSE j.options - 'waits' END
    FROM unnest(row_ids, due_times, refunds, loss_counts, last_errors, snoozes, waits)
        AS back (row_id, due, refund, losses, last_error, is_snooze, waits)
    WHERE j.ctid = back.row_id;

    IF limited IS NOT NULL THEN
        PERFORM queuety.note_arrivals(limited);
    END IF;
    IF watched_ids IS NOT NULL THEN  -- the sweep drops the row of a job that is running at its deadline
        PERFORM queuety.watch_deadlines(watched_ids);
    END IF;
    PERFORM queuety.announce(queue) FROM unnest(queues) queue;
    PERFORM queuety.free_places(groups, queues);
END $$;
