-- Reading the state of jobs and queues.

-- It calls no function, since a view's reader would need the right to execute it.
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

CREATE OR REPLACE FUNCTION queuety.schema_version() RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object('version', i.version, 'oldest_client', i.oldest_client, 'checksum', i.checksum)
    FROM queuety.installation i
$$;

CREATE OR REPLACE FUNCTION queuety.refusal_in_words(refusal queuety.refusal) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE refusal.reason
        WHEN 'rate window' THEN format('rate window of %s is full until %s',
            refusal.name, date_trunc('second', refusal.until))
        WHEN 'group full' THEN format('group full: %s is at its concurrency limit', refusal.name)
        WHEN 'group budget' THEN format('budget of group %s has no room for it', refusal.name)
        WHEN 'queue budget' THEN format('budget of queue %s has no room for it', refusal.name) END
$$;

-- Why a pending job is not running. Empty if it only waits for its turn, or is not pending.
CREATE OR REPLACE FUNCTION queuety.why_waiting(job_id bigint) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
    settings jsonb;
BEGIN
    SELECT * INTO job FROM queuety.job j WHERE j.id = job_id AND j.claim IS NULL;
    IF NOT FOUND THEN
        RETURN '{}';
    END IF;
    settings := queuety.settings_of(job);
    RETURN array_remove(
        ARRAY[CASE WHEN job.available_at > clock_timestamp()
            THEN format('not due until %s', date_trunc('second', job.available_at)) END]
        || ARRAY(
            SELECT format('parent %s is %s', d.parent_id, parent.status)
            FROM queuety.dependency d,
                LATERAL (SELECT v.status FROM queuety.jobs v WHERE v.id = d.parent_id LIMIT 1) parent
            WHERE d.child_id = job.id AND d.state <> 'met' AND parent.status <> 'completed'
            ORDER BY parent.status, d.parent_id LIMIT 20)
        || ARRAY(
            SELECT format('another job holds the lock %s', w.key)
            FROM queuety.lock_waiter w WHERE w.job_id = job.id)
        || ARRAY[
            queuety.refusal_in_words(queuety.find_refusal(job.id, job.handler, settings,
                ARRAY(SELECT b FROM queuety.budgets_over(job.queue, settings) b), '{}', clock_timestamp())),
            CASE WHEN queuety.is_paused(job.queue) THEN format('queue paused: %s', job.queue) END,
            CASE WHEN NOT queuety.is_served(job.queue)
                    THEN format('no live worker serves queue %s', job.queue)
                WHEN NOT queuety.is_served(job.queue, job.handler)
                    THEN format('no live worker of queue %s has handler %s', job.queue, job.handler) END],
        NULL);
END $$;

-- All that is known of one job.
CREATE OR REPLACE FUNCTION queuety.inspect(job_id bigint) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT to_jsonb(v) || jsonb_build_object(
        'waiting_because', queuety.why_waiting(v.id),
        'failures', ARRAY(
            SELECT to_jsonb(f) - 'job_id' FROM queuety.failure f WHERE f.job_id = v.id
            ORDER BY f.failed_at),
        'parents', ARRAY(
            SELECT d.parent_id FROM queuety.dependency d WHERE d.child_id = v.id AND d.parent_id <> v.id
            ORDER BY 1 LIMIT 100),
        'children', ARRAY(
            SELECT d.child_id FROM queuety.dependency d WHERE d.parent_id = v.id AND d.child_id <> v.id
            ORDER BY 1 LIMIT 100))
    FROM queuety.jobs v WHERE v.id = inspect.job_id
$$;

-- The first job of each lane, however long the lanes are. All queues and priorities, and both kinds
-- of lane, are walked side by side, so that a caller who stops early has seen some of each.
CREATE OR REPLACE FUNCTION queuety.lane_heads(queues text[])
RETURNS TABLE (queue text, handler text, available_at timestamptz)
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE lane (queue, priority, lane, handler, available_at, highest) AS (
        SELECT queue, priority, kind.start, NULL::text, NULL::timestamptz, kind.highest
        FROM unnest(queues) queue, generate_series(0, 3) priority,
            (VALUES (-9223372036854775807, -1), (-1, 9223372036854775807)) kind (start, highest)
        UNION ALL
        SELECT next.*, previous.highest FROM lane previous, LATERAL (
            SELECT j.queue, j.priority, j.lane, j.handler, j.available_at FROM queuety.job j
            WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue = previous.queue
                AND j.priority = previous.priority AND j.lane > previous.lane
                AND j.lane <= previous.highest
            ORDER BY j.lane, j.available_at LIMIT 1) next
    )
    SELECT l.queue, l.handler, l.available_at FROM lane l WHERE l.handler IS NOT NULL
$$;

-- Each queue and handler with ready jobs.
CREATE OR REPLACE FUNCTION queuety.waiting_handlers(queues text[] = NULL)
RETURNS TABLE (queue text, handler text)
LANGUAGE sql AS $$
    SELECT DISTINCT head.queue, head.handler FROM (
        SELECT * FROM queuety.lane_heads(coalesce(queues, queuety.ready_queues())) LIMIT 5000) head
$$;

CREATE OR REPLACE FUNCTION queuety.get_job(job_id bigint) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT to_json(v) FROM queuety.jobs v WHERE v.id = job_id
$$;

CREATE OR REPLACE FUNCTION queuety.get_batch(batch_id bigint) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT to_json(b) FROM queuety.batches b WHERE b.id = batch_id
$$;

CREATE OR REPLACE FUNCTION queuety.buried_jobs(queue_name text = NULL) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT coalesce(json_agg(v ORDER BY v.id), '[]') FROM queuety.jobs v
    WHERE v.status = 'buried' AND (queue_name IS NULL OR v.queue = queue_name)
$$;

-- Exact counts by status. It reads every job.
CREATE OR REPLACE FUNCTION queuety.stats(queue_name text = NULL) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT '{"pending": 0, "processing": 0, "completed": 0, "buried": 0, "cancelled": 0}'
        || coalesce(jsonb_object_agg(counted.status, counted.count), '{}')
    FROM (
        SELECT v.status, count(*) FROM queuety.jobs v
        WHERE queue_name IS NULL OR v.queue = queue_name GROUP BY v.status
    ) counted
$$;
