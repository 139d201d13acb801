-- The checks on what callers pass in. Each *_problem function returns a sentence that says what is
-- wrong, or NULL if nothing is.

-- Raises the problem as an error, unless it is NULL. `item` is the position of the job in its list.
CREATE OR REPLACE FUNCTION queuety.refuse(problem text, item bigint = NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF problem IS NOT NULL THEN
        RAISE EXCEPTION '%', coalesce('jobs[' || item || ']: ', '') || problem
            USING ERRCODE = 'QP001';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.require_read_committed() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        PERFORM queuety.refuse('a worker''s calls need READ COMMITTED, to see what it waited for');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.is_name(value text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT coalesce(octet_length(value) BETWEEN 1 AND 255, false)
        AND (NOT queuety.stores_any_bytes() OR queuety.is_utf8(value))
$$;

CREATE OR REPLACE FUNCTION queuety.is_json_name(value jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT jsonb_typeof(value) = 'string' AND queuety.is_name(value #>> '{}')
$$;

CREATE OR REPLACE FUNCTION queuety.name_problem(what text, value text) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN CASE WHEN NOT queuety.is_name(value) THEN
        format('%s must be text of 1 to 255 bytes, got %L', what, left(value, 60)) END;
END $$;

CREATE OR REPLACE FUNCTION queuety.is_between(
    value jsonb, lowest numeric, highest numeric, whole boolean = false
) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(value) = 'number'
        THEN value::numeric BETWEEN lowest AND highest AND (NOT whole OR scale(value::numeric) = 0)
        ELSE false END
$$;

-- Durations are limited to a century, so that adding one to a time cannot overflow.
CREATE OR REPLACE FUNCTION queuety.is_seconds(value jsonb, lowest numeric = 0) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT queuety.is_between(value, lowest, 3155760000)
$$;

CREATE OR REPLACE FUNCTION queuety.seconds(value jsonb) RETURNS interval
LANGUAGE sql IMMUTABLE AS $$
    SELECT make_interval(secs => value::float8)
$$;

CREATE OR REPLACE FUNCTION queuety.is_time(value jsonb) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Without an offset, the session's time zone would decide what the time means.
    RETURN value #>> '{}' ~ '^\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-][\d:]+)$'
        AND (value #>> '{}')::timestamptz BETWEEN '0001-01-02Z' AND '9999-12-30Z';
EXCEPTION WHEN data_exception THEN
    RETURN false;
END $$;

-- Turns the text '10,30,60' into the list [10, 30, 60]. Any other value is returned as it is.
CREATE OR REPLACE FUNCTION queuety.parse_backoff(value jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN value #>> '{}' ~ '^ *\d{1,20}(\.\d{1,20})? *(, *\d{1,20}(\.\d{1,20})? *)*$'
        THEN to_jsonb(string_to_array(value #>> '{}', ',')::numeric[]) ELSE value END
$$;

-- What the value of this option should have been, or NULL if it is valid.
CREATE OR REPLACE FUNCTION queuety.unmet_expectation(option text, value jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE
    WHEN option IN ('queue', 'unique_key', 'rate_key', 'concurrency_group', 'order_key', 'catch') THEN
        RETURN CASE WHEN NOT queuety.is_json_name(value) THEN 'text of 1 to 255 bytes' END;
    WHEN option IN ('max_attempts', 'rate_limit', 'rate_cost', 'concurrency_limit', 'cost_units') THEN
        RETURN CASE WHEN NOT queuety.is_between(value, 1, 1000000000, whole => true)
            THEN 'a whole number from 1 to 1000000000' END;
    WHEN option = 'priority' THEN
        RETURN CASE WHEN NOT queuety.is_between(value, 0, 3, whole => true)
            THEN '0 (low), 1 (normal), 2 (high) or 3 (urgent)' END;
    WHEN option = 'delay' THEN
        RETURN CASE WHEN NOT queuety.is_seconds(value) THEN 'from 0 seconds to 100 years' END;
    WHEN option IN ('timeout', 'rate_window', 'expires_in') THEN
        RETURN CASE WHEN NOT queuety.is_seconds(value, 0.001)
            THEN 'from 0.001 seconds to 100 years' END;
    WHEN option IN ('is_unique', 'replace') THEN
        RETURN CASE WHEN jsonb_typeof(value) <> 'boolean' THEN 'true or false' END;
    WHEN option = 'on_burial' THEN
        RETURN CASE WHEN value NOT IN ('"hold"', '"continue"') THEN 'hold or continue' END;
    WHEN option IN ('run_at', 'expires_at') THEN
        RETURN CASE WHEN NOT queuety.is_time(value)
            THEN 'a time with an offset, such as 2030-01-31T09:00:00Z' END;
    WHEN option = 'jitter' THEN
        RETURN CASE WHEN NOT queuety.is_between(value, 0, 1) THEN 'a fraction from 0 to 1' END;
    WHEN option = 'backoff' THEN
        RETURN CASE WHEN value NOT IN ('"exponential"', '"linear"', '"fixed"') AND NOT (
            SELECT coalesce(bool_and(queuety.is_seconds(step)), false)
            FROM jsonb_path_query(queuety.parse_backoff(value), '$[*]') step
        ) THEN 'exponential, linear, fixed or a list of seconds such as 10,30,60' END;
    WHEN option = 'after' THEN
        RETURN CASE WHEN EXISTS (
            SELECT FROM jsonb_path_query(value, '$[*]') id
            WHERE NOT queuety.is_between(id, 1, 9223372036854775807, whole => true)
        ) THEN 'a job id or a list of job ids' END;
    WHEN option = 'trace' THEN
        RETURN CASE WHEN jsonb_typeof(value) <> 'object' OR octet_length(value::text) > 4096
            THEN 'an object of at most 4096 bytes' END;
    WHEN option = 'defaults' THEN
        RETURN CASE WHEN queuety.options_problem(value) IS NOT NULL THEN 'an object of options' END;
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION queuety.options_problem(options jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    known CONSTANT text[] := '{queue, priority, delay, run_at, max_attempts, backoff, jitter,
        timeout, is_unique, unique_key, replace, after, rate_limit, rate_window, rate_key, rate_cost,
        concurrency_group, concurrency_limit, cost_units, order_key, on_burial, expires_in, expires_at,
        catch, trace, defaults}';
    names jsonb;
    option text;
    expected text;
BEGIN
    IF jsonb_typeof(options) <> 'object' THEN
        RETURN format('options must be a JSON object, got %s', left(options::text, 60));
    END IF;
    names := jsonb_path_query_array(options, '$.keyvalue().key');  -- cheaper than a query
    FOR position IN 0 .. jsonb_array_length(names) - 1 LOOP
        option := names ->> position;
        IF option <> ALL (known) THEN
            RETURN format('unknown option %s; expected one of %s',
                to_json(left(option, 60)), array_to_string(known, ', '));
        END IF;
        expected := queuety.unmet_expectation(option, options -> option);
        IF expected IS NOT NULL THEN
            RETURN format('%s must be %s, got %s',
                option, expected, left((options -> option)::text, 60));
        END IF;
    END LOOP;
    RETURN CASE
        WHEN options ?& '{delay, run_at}' THEN 'give delay or run_at, not both'
        WHEN options ?& '{expires_in, expires_at}' THEN 'give expires_in or expires_at, not both'
        WHEN options ? 'rate_limit' <> options ? 'rate_window'
            THEN 'rate_limit and rate_window go together; give both'
        WHEN options -> 'replace' = 'true' AND NOT options ? 'unique_key'
            THEN 'replace needs a unique_key to find the job by'
        WHEN options ? 'on_burial' AND NOT options ? 'order_key'
            THEN 'on_burial needs an order_key, whose line it holds or leaves'
    END;
END $$;

-- A job takes its place in a line as it is dispatched, perhaps before its handler is published. So a
-- handler's settings cannot say anything about order. Nor can they name one deadline for all its jobs.
CREATE OR REPLACE FUNCTION queuety.settings_problem(settings jsonb) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT option || ' is not a setting; give it when you dispatch the job'
         FROM unnest('{order_key, on_burial, expires_at}'::text[]) option WHERE settings ? option LIMIT 1),
        queuety.options_problem(settings))
$$;

CREATE OR REPLACE FUNCTION queuety.is_too_deep(value jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT value @? 'strict $.**{100} ? (@.type() == "object" || @.type() == "array")'
$$;

-- Returns the payload's size in bytes. Refuses one that is too large or too deeply nested.
CREATE OR REPLACE FUNCTION queuety.measure_payload(payload jsonb, item bigint = NULL) RETURNS int
LANGUAGE plpgsql AS $$
DECLARE
    bytes CONSTANT int := octet_length(payload::text);
BEGIN
    IF bytes <= 200 THEN  -- too short to be nested 101 levels deep
        RETURN bytes;
    ELSIF bytes > 8 * 1024 * 1024 THEN
        PERFORM queuety.refuse(format(
            'payload must be at most 8 MiB, got %s bytes; store the data and pass its id', bytes),
            item);
    ELSIF queuety.is_too_deep(payload) THEN
        PERFORM queuety.refuse('payload is nested deeper than 100 levels; flatten it', item);
    END IF;
    RETURN bytes;
END $$;

CREATE OR REPLACE FUNCTION queuety.check_job_list(jobs jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(jobs) IS DISTINCT FROM 'array' THEN
        PERFORM queuety.refuse(format(
            'jobs must be a JSON array, got %s', coalesce(jsonb_typeof(jobs), 'NULL')));
    ELSIF jsonb_array_length(jobs) > 1000000 THEN
        PERFORM queuety.refuse(format(
            'a call takes at most 1,000,000 jobs, got %s; split it', jsonb_array_length(jobs)));
    ELSIF jobs @? 'strict $[*] ? (@.type() != "object" || @.handler.type() != "string")' THEN
        PERFORM queuety.refuse(
            format('a job must be an object whose "handler" is text, got %s', left(item::text, 60)),
            position - 1)
        FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position)
        WHERE jsonb_typeof(item -> 'handler') IS DISTINCT FROM 'string';
    END IF;
END $$;

-- Checks a schedule's job or a batch's callback. A worker enqueues those later, and must then neither
-- fail nor wait for a user's transaction, as a unique job or one with parents might.
CREATE OR REPLACE FUNCTION queuety.later_job_problem(item jsonb) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    IF jsonb_typeof(item -> 'handler') IS DISTINCT FROM 'string' THEN
        RETURN 'expected an object whose "handler" is text';
    ELSIF queuety.is_related(queuety.options_in(item)) THEN
        RETURN 'its job cannot be unique or have parents';
    END IF;
    PERFORM queuety.measure_payload(coalesce(item -> 'payload', '{}'));
    RETURN coalesce(queuety.name_problem('handler', item ->> 'handler'),
        queuety.options_problem(queuety.options_in(item)));
END $$;
