-- Dispatching: one job, many, or a chain.

-- The row for a job with these options, but for its id and payload.
CREATE OR REPLACE FUNCTION queuety.draft_job(
    handler_name text, options jsonb, at timestamptz, item bigint = NULL
) RETURNS queuety.job
LANGUAGE plpgsql AS $$
DECLARE
    published CONSTANT jsonb := (SELECT h.settings FROM queuety.handler h WHERE h.name = handler_name);
    -- Until a handler is published, the dispatcher's own idea of its settings stands in.
    settings CONSTANT jsonb := coalesce(published, options -> 'defaults', '{}');
    job queuety.job;
BEGIN
    IF NOT queuety.is_name(handler_name) THEN
        PERFORM queuety.refuse(queuety.name_problem('handler', handler_name), item);
    END IF;
    IF options <> '{}' THEN
        PERFORM queuety.refuse(queuety.options_problem(options), item);
        job.options := nullif(options - '{queue, priority, delay, run_at, is_unique, unique_key,
            replace, after, defaults}'::text[], '{}');
    END IF;

    job.handler := handler_name;
    job.queue := coalesce(options ->> 'queue', settings ->> 'queue', 'default');
    job.unrouted := published IS NULL AND NOT options ? 'queue';
    job.priority := coalesce(options -> 'priority', settings -> 'priority', '0')::int;
    job.lane := queuety.lane_for(handler_name, options);
    job.created_at := at;
    job.available_at := coalesce(
        (options ->> 'run_at')::timestamptz, at + queuety.seconds(options -> 'delay'), at);
    job.max_attempts := queuety.max_attempts_in(queuety.merge_settings(settings, job.options));
    job.attempts := 0;
    job.losses := 0;
    job.waiting_for := 0;
    job.announce := false;
    RETURN job;
END $$;

-- Whether a job with these options has to do with other jobs, and so goes through enqueue_related.
CREATE OR REPLACE FUNCTION queuety.is_related(options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT options ?| '{is_unique, unique_key, after}'
$$;

-- Inserts a job that is unique or has parents. Returns its id, or its twin's.
CREATE OR REPLACE FUNCTION queuety.enqueue_related(job queuety.job, options jsonb, item bigint = NULL)
RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    twin record;
BEGIN
    job.unique_key := queuety.unique_key_for(job.handler, job.payload, options);
    IF job.unique_key IS NOT NULL THEN
        twin := queuety.take_unique_key(job, options @> '{"replace": true}');
        IF twin.stands_in THEN
            RETURN twin.id;
        ELSIF twin.id IS NOT NULL THEN
            INSERT INTO queuety.dependency VALUES (twin.id, job.id, 'new', true);
            job.waiting_for := 1;
        END IF;
    END IF;
    IF options ? 'after' THEN
        job.waiting_for := job.waiting_for + queuety.add_parents(job.id, options -> 'after', item);
    END IF;

    job.announce := queuety.is_first_for(job.queue);
    INSERT INTO queuety.job VALUES (job.*);
    RETURN job.id;
END $$;

CREATE OR REPLACE FUNCTION queuety.enqueue(
    handler_name text, payload jsonb, options jsonb, item bigint = NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job queuety.job;
BEGIN
    options := jsonb_strip_nulls(coalesce(options, '{}'));
    job := queuety.draft_job(handler_name, options, clock_timestamp(), item);
    job.payload := coalesce(payload, '{}');
    job.payload_bytes := queuety.measure_payload(job.payload, item);
    job.id := nextval('queuety.job_id');
    IF queuety.is_related(options) THEN
        RETURN queuety.enqueue_related(job, options, item);
    END IF;

    job.announce := queuety.is_first_for(job.queue);
    INSERT INTO queuety.job VALUES (job.*);
    RETURN job.id;
END $$;

-- The commonest dispatch, without options and for a published handler, as one small statement:
-- PL/pgSQL prepares every expression anew in each transaction. NULL if it is not published.
CREATE OR REPLACE FUNCTION queuety.enqueue_bare(handler_name text, body jsonb, OUT job_id bigint)
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.job (
        id, payload, payload_bytes, handler, queue, priority, lane, max_attempts, announce,
        created_at, available_at, attempts, losses, waiting_for, unrouted)
    SELECT nextval('queuety.job_id'), body, queuety.measure_payload(body), h.name, h.queue, h.priority,
        h.lane, h.max_attempts, queuety.is_first_for(h.queue), h.at, h.at, 0, 0, 0, false
    FROM (
        SELECT name, queue, priority, lane, max_attempts, clock_timestamp() AS at
        FROM queuety.handler WHERE name = handler_name) h
    RETURNING id INTO job_id;
END $$;

-- The options of an item of a job list.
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
            d.created_at, d.available_at, d.max_attempts, 0, 0, 0,
            member.position = kind.positions[1] AND queuety.is_first_for(d.queue)
        FROM kind, LATERAL (SELECT (kind.draft).*) d,
            unnest(kind.positions, kind.payloads) AS member (position, payload)
        WHERE NOT kind.is_related
    )
    SELECT bool_or(kind.is_related) INTO has_related FROM kind;

    IF has_related THEN
        -- In order of key, so that two calls with the same unique jobs cannot deadlock.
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

-- A twin belongs to whoever dispatched it, so it cannot stand in for a member of a chain or batch.
CREATE OR REPLACE FUNCTION queuety.refuse_unique_members(jobs jsonb, what text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.refuse(format('a job in a %s cannot be unique', what), position - 1)
    FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
    WHERE item -> 'is_unique' = 'true' OR item ->> 'unique_key' IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION queuety.dispatch(handler text, payload jsonb = '{}', options jsonb = '{}')
RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN options = '{}' THEN queuety.enqueue_bare(handler, coalesce(payload, '{}')) END,
        queuety.enqueue(handler, payload, options));
END $$;

CREATE OR REPLACE FUNCTION queuety.dispatch_many(jobs jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN queuety.enqueue_many(jobs);
END $$;

CREATE OR REPLACE FUNCTION queuety.chain(jobs jsonb, queue text = NULL, catch text = NULL)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    shared CONSTANT jsonb := jsonb_build_object('queue', queue, 'catch', catch);
    link record;
    first_id bigint;
    previous_id bigint;
BEGIN
    PERFORM queuety.check_job_list(jobs);
    PERFORM queuety.refuse_unique_members(jobs, 'chain');
    PERFORM queuety.refuse('a chain needs at least one job') WHERE jobs = '[]';

    FOR link IN
        SELECT item, position, shared || queuety.options_in(item) AS options
        FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
    LOOP
        previous_id := queuety.enqueue(
            link.item ->> 'handler', link.item -> 'payload',
            CASE WHEN previous_id IS NULL THEN link.options ELSE jsonb_set(link.options, '{after}',
                coalesce(link.options -> 'after', '[]') || to_jsonb(previous_id)) END,
            link.position - 1);
        first_id := coalesce(first_id, previous_id);
    END LOOP;
    RETURN first_id;
END $$;
