-- The option `after` as it was given, for a child that names several parents. Edges have no order.
CREATE TABLE queuety.parent_list (
    child_id bigint PRIMARY KEY,
    parent_ids bigint[] NOT NULL
);

-- The callbacks that a batch has enqueued. Retention keeps its results until they have ended.
CREATE TABLE queuety.batch_callback (
    batch_id bigint,
    kind text,                       -- 'then', 'catch' or 'finally'
    job_id bigint NOT NULL,
    PRIMARY KEY (batch_id, kind)
);
