-- The option `after` as it was given, for a child that names several parents. Edges have no order.
CREATE TABLE queuety.parent_list (
    child_id bigint PRIMARY KEY,
    parent_ids bigint[] NOT NULL
);

-- The callbacks that a batch has enqueued. Retention keeps its results until they have ended.
CREATE TABLE queuety.batch_callback (
    batch_id bigint,
    job_id bigint,
    PRIMARY KEY (batch_id, job_id)
);

-- Those that may still run. This only reads the jobs, once, and not at all if there is no batch.
INSERT INTO queuety.batch_callback
SELECT b.id, callback.id
FROM (
    SELECT j.id, j.options FROM queuety.job j WHERE j.options ? 'callback_of'
    UNION ALL
    SELECT h.id, h.options FROM queuety.history h WHERE h.status = 'buried' AND h.options ? 'callback_of'
) callback, LATERAL (
    SELECT own.id FROM queuety.batch own WHERE own.id = (callback.options -> 'callback_of')::bigint OFFSET 0) b
WHERE EXISTS (SELECT FROM queuety.batch)
ON CONFLICT DO NOTHING;
