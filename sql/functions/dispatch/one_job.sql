-- Dispatching one job.

CREATE OR REPLACE FUNCTION queuety.due_at(options jsonb, at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (options ->> 'run_at')::timestamptz, at + queuety.seconds(nullif(options -> 'delay', 'null')), at)
$$;

-- Python sends its own idea of a handler's settings as the option `defaults`, which stands in until the
-- handler is published. After that it is ignored.
CREATE OR REPLACE FUNCTION queuety.without_defaults(options jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(options) = 'object' THEN options - 'defaults' ELSE options END
$$;

-- Checks the options, and returns the row of such a job without its id and payload. PL/pgSQL prepares
-- each expression anew in every transaction, so the usual cases reach as few of them as they can.
CREATE OR REPLACE FUNCTION queuety.draft_job(
    handler_name text, options jsonb, at timestamptz, item bigint = NULL
) RETURNS queuety.job
LANGUAGE plpgsql AS $$
DECLARE
    settings jsonb;
    job queuety.job;
BEGIN
    SELECT h.settings, h.queue, h.priority, h.max_attempts, handler_name, at, at, 0, 0, false, false
    INTO settings, job.queue, job.priority, job.max_attempts, job.handler, job.created_at, job.available_at,
        job.attempts, job.losses, job.unrouted, job.announce
    FROM (SELECT) one_row LEFT JOIN queuety.handler h ON h.name = handler_name;

    IF settings IS NULL THEN
        PERFORM queuety.refuse(
            coalesce(queuety.name_problem('handler', handler_name), queuety.options_problem(options)), item);
        settings := coalesce(options -> 'defaults', '{}');
        job.queue := coalesce(settings ->> 'queue', 'default');
        job.priority := coalesce(settings -> 'priority', '0')::int;
        job.max_attempts := queuety.max_attempts_in(settings);
        job.unrouted := NOT options ? 'queue';
    ELSIF queuety.options_problem(queuety.without_defaults(options)) IS NOT NULL THEN
        PERFORM queuety.refuse(queuety.options_problem(queuety.without_defaults(options)), item);
    END IF;

    job.options := nullif(options - '{queue, priority, delay, run_at, is_unique, unique_key,
        replace, after, defaults}'::text[], '{}');
    job.lane := queuety.lane_for(handler_name, options);
    job.waiting_for := (options ? 'order_key')::int;
    IF options ?| '{queue, priority, delay, run_at, max_attempts}' THEN
        job.queue := coalesce(options ->> 'queue', job.queue);
        job.priority := coalesce((options -> 'priority')::int, job.priority);
        job.available_at := queuety.due_at(options, at);
        job.max_attempts := queuety.max_attempts_in(queuety.merge_settings(settings, job.options));
    END IF;
    IF options ?| '{expires_in, expires_at}' OR settings ? 'expires_in' THEN
        job.options := queuety.with_deadline(job.options, queuety.deadline_for(options, settings, job.available_at));
    END IF;
    RETURN job;
END $$;

-- Returns the job's id.
CREATE OR REPLACE FUNCTION queuety.insert_job(job queuety.job) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    job.announce := queuety.is_first_for(job.queue);
    INSERT INTO queuety.job VALUES (job.*);
    IF job.options ? 'order_key' THEN
        PERFORM queuety.join_lines(ARRAY[job.id], ARRAY[job.options ->> 'order_key']);
    ELSIF job.lane < 0 THEN
        PERFORM queuety.note_arrival(job);
    END IF;
    IF job.options ? 'expires_at' THEN
        PERFORM queuety.watch_deadline(job);
    END IF;
    RETURN job.id;
END $$;

-- Whether a job with these options is unique or has parents, and so needs enqueue_related.
CREATE OR REPLACE FUNCTION queuety.is_related(options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT options ?| '{is_unique, unique_key, after}'
$$;

-- Takes a job's unique key and adds its edges, and returns the row to insert. If an unfinished twin
-- stands in for it, there is none to insert, and the row has nothing but that twin's id.
CREATE OR REPLACE FUNCTION queuety.relate(INOUT job queuety.job, options jsonb, item bigint)
LANGUAGE plpgsql AS $$
DECLARE
    twin record;
BEGIN
    -- If the sequence was set back, an earlier job with this id may have left edges.
    IF options ?| '{after, replace}' THEN
        DELETE FROM queuety.dependency d WHERE d.child_id = job.id;
    END IF;
    job.unique_key := queuety.unique_key_for(job.handler, job.payload, options);
    IF job.unique_key IS NOT NULL THEN
        twin := queuety.take_unique_key(job, options @> '{"replace": true}');
        IF twin.stands_in THEN
            job := NULL;
            job.id := twin.id;
            RETURN;
        ELSIF twin.id IS NOT NULL THEN
            INSERT INTO queuety.dependency VALUES (twin.id, job.id, 'new', true);
            job.waiting_for := job.waiting_for + 1;
        END IF;
    END IF;
    IF options ? 'after' THEN
        job.waiting_for := job.waiting_for + queuety.add_parents(job.id, options -> 'after', item);
    END IF;
END $$;

-- Inserts a job that is unique or has parents, and returns its id or that of the twin that stands in.
CREATE OR REPLACE FUNCTION queuety.enqueue_related(job queuety.job, options jsonb, item bigint = NULL)
RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    job := queuety.relate(job, options, item);
    RETURN CASE WHEN job.handler IS NULL THEN job.id ELSE queuety.insert_job(job) END;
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

    RETURN queuety.insert_job(job);
END $$;

-- A fast path for the commonest dispatch, which has no options. It is a single statement because
-- PL/pgSQL prepares each expression anew in every transaction. It returns NULL, and inserts nothing,
-- if the handler has not been published, or gives its jobs a deadline.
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
        FROM queuety.handler WHERE name = handler_name AND NOT settings ? 'expires_in') h
    RETURNING id INTO job_id;
END $$;

CREATE OR REPLACE FUNCTION queuety.dispatch(handler text, payload jsonb = '{}', options jsonb = '{}')
RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN queuety.without_defaults(options) = '{}'
            THEN queuety.enqueue_bare(handler, coalesce(payload, '{}')) END,
        queuety.enqueue(handler, payload, options));
END $$;
