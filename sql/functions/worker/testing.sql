-- For queuety_pg.testing.drain, which cannot wait for delayed jobs to fall due.

-- Makes the worker's soonest delayed job due. Returns whether there was one.
CREATE OR REPLACE FUNCTION queuety.skip_next_delay(worker_id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    worker CONSTANT queuety.worker := queuety.lock_worker(worker_id);
    skipped_id bigint;
    waits jsonb;
BEGIN
    UPDATE queuety.job j SET available_at = clock_timestamp() WHERE j.id = (
        SELECT next.id FROM queuety.job next
        WHERE next.claim IS NULL AND next.waiting_for = 0 AND next.available_at > clock_timestamp()
            AND next.handler = ANY (worker.handlers)
            AND (worker.queues IS NULL OR next.queue = ANY (worker.queues))
            AND NOT queuety.is_paused(next.queue)
        ORDER BY next.available_at, next.id LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING j.id, j.options -> 'waits' INTO skipped_id, waits;
    -- If it is suspended, the wait that would have woken it ends now.
    UPDATE queuety.step s SET deadline = clock_timestamp()
    WHERE s.job_id = skipped_id AND waits ? s.name AND s.deadline = (SELECT queuety.first_deadline(skipped_id, waits));
    PERFORM queuety.note_arrivals(ARRAY[skipped_id]);
    RETURN skipped_id IS NOT NULL;
END $$;
