-- Dispatching a list of jobs, each given as an item: {"handler", "payload", and options}.

-- An item's options: all but its handler and payload.
CREATE OR REPLACE FUNCTION queuety.options_in(item jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_strip_nulls(item - '{handler, payload}'::text[])
$$;

CREATE OR REPLACE FUNCTION queuety.enqueue_many(jobs jsonb, batch bigint = NULL) RETURNS bigint[]
LANGUAGE plpgsql SET work_mem = '64MB' AS $$
DECLARE
    at CONSTANT timestamptz := clock_timestamp();
    ids bigint[];
    has_related boolean;
    limited_ids bigint[];
    ordered_ids bigint[];
    order_keys text[];
    related record;
    job queuety.job;
BEGIN
    PERFORM queuety.check_job_list(jobs);
    ids := ARRAY(SELECT nextval('queuety.job_id') FROM generate_series(1, jsonb_array_length(jobs)));

    -- Items that differ only in payload are checked and drafted once.
    WITH kind AS MATERIALIZED (
        SELECT queuety.is_related(shared) AS is_related, positions, payloads,
            queuety.draft_job(shared ->> 'handler', queuety.options_in(shared), at, positions[1] - 1)
                AS draft
        FROM (
            SELECT item - 'payload' AS shared, array_agg(position) AS positions,
                array_agg(coalesce(item -> 'payload', '{}')) AS payloads
            FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
            GROUP BY 1 ORDER BY min(position)
        ) alike
    ), inserted AS (
        INSERT INTO queuety.job (
            id, payload, payload_bytes, batch_id, handler, queue, unrouted, priority, lane, options,
            created_at, available_at, max_attempts, attempts, losses, waiting_for, announce)
        SELECT ids[member.position], member.payload,
            queuety.measure_payload(member.payload, member.position - 1), batch,
            d.handler, d.queue, d.unrouted, d.priority, d.lane, d.options,
            d.created_at, d.available_at, d.max_attempts, 0, 0, d.waiting_for,
            member.position = kind.positions[1] AND queuety.is_first_for(d.queue)
        FROM kind, LATERAL (SELECT (kind.draft).*) d,
            unnest(kind.positions, kind.payloads) AS member (position, payload)
        WHERE NOT kind.is_related
        RETURNING id, lane, options ->> 'order_key' AS order_key
    )
    SELECT (SELECT bool_or(kind.is_related) FROM kind), array_agg(i.id) FILTER (WHERE i.lane < 0),
        array_agg(i.id) FILTER (WHERE i.order_key IS NOT NULL),
        array_agg(i.order_key) FILTER (WHERE i.order_key IS NOT NULL)
    INTO has_related, limited_ids, ordered_ids, order_keys
    FROM (SELECT * FROM inserted WHERE lane < 0 OR order_key IS NOT NULL ORDER BY id) i;
    PERFORM queuety.note_arrivals(limited_ids) WHERE limited_ids IS NOT NULL;
    PERFORM queuety.join_lines(ordered_ids, order_keys) WHERE ordered_ids IS NOT NULL;

    IF has_related THEN
        -- Keys are taken in order, so that two calls with the same unique jobs cannot deadlock.
        FOR related IN
            SELECT position, item ->> 'handler' AS handler, body.payload, body.options
            FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position),
                LATERAL (SELECT coalesce(item -> 'payload', '{}'), queuety.options_in(item))
                    AS body (payload, options)
            WHERE queuety.is_related(item)
            ORDER BY queuety.unique_key_for(item ->> 'handler', body.payload, body.options), position
        LOOP
            job := queuety.draft_job(related.handler, related.options, at);
            job.id := ids[related.position];
            job.batch_id := batch;
            job.payload := related.payload;
            job.payload_bytes := queuety.measure_payload(job.payload, related.position - 1);
            ids[related.position] :=
                queuety.enqueue_related(job, related.options, related.position - 1);
        END LOOP;
    END IF;
    RETURN ids;
END $$;

-- A unique dispatch can return a job that somebody else dispatched. That job could not be made a
-- member of this chain or batch, so members cannot be unique.
CREATE OR REPLACE FUNCTION queuety.refuse_unique_members(jobs jsonb, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.refuse(format('a job in a %s cannot be unique', what), position - 1)
    FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
    WHERE item -> 'is_unique' = 'true' OR item ->> 'unique_key' IS NOT NULL;
END $$;

-- NULL is an empty list, since that is what jsonb_agg makes of no rows.
CREATE OR REPLACE FUNCTION queuety.dispatch_many(jobs jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN queuety.enqueue_many(coalesce(jobs, '[]'));
END $$;
