-- Jobs and batches as users see them. api/public.sql exposes these views.

-- It repeats the rule of max_attempts_in, because whoever reads a view needs the right to execute
-- any function that it calls.
CREATE OR REPLACE VIEW queuety.jobs AS
SELECT j.id, j.queue, j.handler, j.payload, j.priority,
    CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END AS status,
    j.attempts,
    coalesce((
        SELECT coalesce(
            h.settings -> 'tries', j.options -> 'max_attempts', h.settings -> 'max_attempts', '3')::int
        FROM queuety.handler h WHERE h.name = j.handler), j.max_attempts) AS max_attempts,
    j.available_at, j.created_at, j.started_at, NULL::timestamptz AS finished_at, j.last_error,
    NULL::jsonb AS result, j.progress
FROM queuety.job j
UNION ALL
SELECT h.id, h.queue, h.handler, h.payload, h.priority, h.status, h.attempts, h.max_attempts,
    h.available_at, h.created_at, h.started_at, h.finished_at, h.last_error, h.result, h.progress
FROM queuety.history h;

CREATE OR REPLACE VIEW queuety.batches AS
SELECT b.id, b.name, b.total, b.total - b.completed - b.buried - b.cancelled AS pending,
    b.completed, b.buried, b.cancelled, b.allow_failures, b.created_at, b.cancelled_at, b.finished_at
FROM queuety.batch b;
