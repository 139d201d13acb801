-- Callbacks and hooks that were not enqueued as often as they should be, or before their batch's end.
WITH enqueued AS (
    SELECT handler, coalesce(payload -> 'batch_id', payload -> 'job_id')::bigint AS subject,
        count(*) AS times, min(created) AS created
    FROM chaos.ending WHERE payload ?| '{batch_id, job_id}' AND status = 'completed' GROUP BY 1, 2
), batch AS (
    -- Only a member's first ending counts, since a retry can come after the callbacks.
    SELECT batch AS subject, max(finished) AS finished
    FROM (SELECT batch, min(finished) AS finished FROM chaos.ending WHERE batch IS NOT NULL GROUP BY batch, job) m
    GROUP BY batch
)
SELECT handler, subject, f.times AS expected, coalesce(e.times, 0) AS times
FROM chaos.follow_up f LEFT JOIN enqueued e USING (handler, subject) LEFT JOIN batch b USING (subject)
WHERE coalesce(e.times, 0) <> f.times
    OR (handler IN ('on_success', 'on_finish') AND e.created < b.finished)
