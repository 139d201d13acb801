-- What the Python client reads.

CREATE OR REPLACE FUNCTION queuety.schema_version() RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object('version', i.version, 'oldest_client', i.oldest_client, 'checksum', i.checksum)
    FROM queuety.installation i
$$;

CREATE OR REPLACE FUNCTION queuety.get_job(job_id bigint) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT queuety.readable(to_json(v)) FROM queuety.jobs v WHERE v.id = job_id
$$;

-- How a job stands for someone who waits for its result. finish/results.sql explains "loss".
CREATE OR REPLACE FUNCTION queuety.get_result(job_id bigint) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object('status', v.status, 'value', v.result,
        'loss', coalesce(m.loss, CASE WHEN cut IS NOT NULL THEN 'changed' END), 'reason', coalesce(m.reason, cut),
        'is_final', v.finished_at IS NOT NULL AND m.awaited_from IS NULL, 'handler', v.handler)
    FROM queuety.jobs v LEFT JOIN queuety.missing_result m ON m.job_id = get_result.job_id,
        queuety.why_cut(v.result) cut
    WHERE v.id = get_result.job_id
$$;

CREATE OR REPLACE FUNCTION queuety.get_batch(batch_id bigint) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT to_json(b) FROM queuety.batches b WHERE b.id = batch_id
$$;

CREATE OR REPLACE FUNCTION queuety.buried_jobs(queue_name text = NULL) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT coalesce(json_agg(queuety.readable(to_json(v)) ORDER BY v.id), '[]') FROM queuety.jobs v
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

CREATE OR REPLACE FUNCTION queuety.list_budgets() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'kind', b.kind, 'name', b.name, 'units', b.units, 'used', queuety.units_in_use(b)
    ) ORDER BY b.kind, b.name), '[]') FROM queuety.budget b
$$;
