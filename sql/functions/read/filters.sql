-- The filter that says which jobs a search, or an action on many jobs, is about. It is a JSON object, and a
-- job must match all of its keys.

-- A null is refused like any other wrong type. To ignore it would widen an action to jobs that were not meant.
CREATE OR REPLACE FUNCTION queuety.filter_entry_problem(key text, value jsonb) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    expected text;
BEGIN
    CASE
    WHEN key = 'payload' THEN
        NULL;
    WHEN key = 'status' THEN
        expected := CASE WHEN NOT '["pending", "processing", "completed", "buried", "cancelled"]' @> value
            THEN 'pending, processing, completed, buried or cancelled' END;
    WHEN key = 'state' THEN
        expected := CASE WHEN value NOT IN ('"due"', '"delayed"', '"blocked"', '"suspended"', '"expired"')
            THEN 'due, delayed, blocked, suspended or expired' END;
    WHEN key IN ('queue', 'handler', 'group', 'rate_key', 'rate_handler', 'order_key', 'schedule') THEN
        expected := CASE WHEN NOT queuety.is_json_name(value) THEN 'text of 1 to 255 bytes' END;
    WHEN key IN ('search', 'error') THEN
        expected := CASE WHEN jsonb_typeof(value) <> 'string' OR length(value #>> '{}') NOT BETWEEN 1 AND 1000
            THEN 'text of 1 to 1000 characters' END;
    WHEN key = 'error_is' THEN
        expected := CASE WHEN jsonb_typeof(value) <> 'string' THEN 'text' END;
    WHEN key = 'batch_id' THEN
        expected := CASE WHEN NOT queuety.is_between(value, 1, 9223372036854775807, whole => true)
            THEN 'the id of a batch' END;
    WHEN key = 'failed' THEN
        expected := CASE WHEN jsonb_typeof(value) <> 'boolean' THEN 'true or false' END;
    ELSE
        RETURN format('unknown filter %s; expected one of status, queue, handler, payload, search, error, '
            'error_is, batch_id, group, rate_key, rate_handler, order_key, schedule, state, failed', to_json(left(key, 60)));
    END CASE;
    RETURN key || ' must be ' || expected || ', got ' || left(value::text, 60);
END $$;

CREATE OR REPLACE FUNCTION queuety.check_filter(filter jsonb) RETURNS void
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF jsonb_typeof(filter) IS DISTINCT FROM 'object' THEN
        PERFORM queuety.refuse(format('a filter must be a JSON object, got %s', coalesce(left(filter::text, 60), 'NULL')));
    END IF;
    PERFORM queuety.refuse(queuety.filter_entry_problem(entry.key, entry.value)) FROM jsonb_each(filter) entry;
END $$;

-- The statuses that a matching job can have.
CREATE OR REPLACE FUNCTION queuety.filter_statuses(filter jsonb) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(
        SELECT status FROM unnest('{pending, processing, completed, buried, cancelled}'::text[]) status
        WHERE coalesce(filter -> 'status' ? status, true) AND (status = 'pending' OR NOT filter ? 'state'))
$$;

-- The handlers whose published settings give this option this value.
CREATE OR REPLACE FUNCTION queuety.handlers_with(option text, value text) RETURNS text[]
LANGUAGE sql STABLE STRICT AS $$
    SELECT ARRAY(SELECT h.name FROM queuety.handler h WHERE h.settings ->> option = value)
$$;

-- Whether a job comes under its handler's own rate limit. One with a rate key has that key's window instead.
-- `published` is the handler's settings, and is_overridden says that its limit was set at run time.
CREATE OR REPLACE FUNCTION queuety.has_handler_rate(options jsonb, published jsonb, is_overridden boolean) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (options ? 'rate_key' OR published ? 'rate_key') IS NOT true
        AND (is_overridden OR options ? 'rate_limit' OR published ? 'rate_limit') IS true
$$;

-- The ways in which a payload's text may spell this. In a JSON string, quotes, backslashes and line breaks are escaped.
CREATE OR REPLACE FUNCTION queuety.json_spellings(part text) RETURNS text[]
LANGUAGE sql STABLE STRICT AS $$
    SELECT ARRAY(SELECT part UNION SELECT left(right(to_json(part)::text, -1), -1))
$$;

-- Patterns for LIKE that find these parts in lowercased text. It is NULL unless they are all ASCII.
CREATE OR REPLACE FUNCTION queuety.like_patterns(parts text[]) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_agg('%' || regexp_replace(lower(part COLLATE "C"), '[\\%_]', '\\\&', 'g') || '%')
    FROM unnest(parts) part HAVING bool_and(part ~ '^[\x01-\x7f]+$')
$$;

-- A regular expression that finds any of these parts, whatever its case. It lists the cases of each letter,
-- because a database with the C locale knows those of ASCII only. They come from a Unicode collation, and
-- which of those a server has depends on its version and on how it was built.
CREATE OR REPLACE FUNCTION queuety.caseless_regex(parts text[]) RETURNS text
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    unicode CONSTANT regcollation := coalesce(to_regcollation('"und-x-icu"'), to_regcollation('pg_c_utf8'),
        to_regcollation('"C.utf8"'), to_regcollation('"default"'));
    regex text;
BEGIN
    EXECUTE format($query$
        SELECT string_agg(array_to_string(ARRAY(
            SELECT CASE WHEN letter ~ '[\x01-/:-@[-`{-\x7f]' THEN '\' || letter ELSE '(?:' || array_to_string(ARRAY(
                -- The last form is the one at the end of a word, which differs for the Greek sigma.
                SELECT DISTINCT unnest(ARRAY[letter, upper(letter), lower(upper(letter)), substr(lower('a' || upper(letter)), 2)])
            ), '|') || ')' END
            FROM string_to_table(part COLLATE %s, NULL) letter), ''), '|')
        FROM unnest($1) part$query$, unicode) INTO regex USING parts;
    RETURN regex;
END $$;

-- The keys payload, search and error, made ready to be tested against many jobs.
CREATE OR REPLACE FUNCTION queuety.content_tests(
    filter jsonb, OUT contained jsonb, OUT search_patterns text[], OUT search_regex text,
    OUT error_patterns text[], OUT error_regex text
)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    contained := filter -> 'payload';
    IF filter ? 'search' THEN
        search_patterns := queuety.like_patterns(queuety.json_spellings(filter ->> 'search'));
        search_regex := CASE WHEN search_patterns IS NULL
            THEN queuety.caseless_regex(queuety.json_spellings(filter ->> 'search')) END;
    END IF;
    IF filter ? 'error' THEN
        error_patterns := queuety.like_patterns(ARRAY[filter ->> 'error']);
        error_regex := CASE WHEN error_patterns IS NULL THEN queuety.caseless_regex(ARRAY[filter ->> 'error']) END;
    END IF;
END $$;

-- The planner inlines this into its caller's query. LIKE comes first since it is several times as quick.
CREATE OR REPLACE FUNCTION queuety.has_content(
    payload jsonb, last_error text, contained jsonb, search_patterns text[], search_regex text,
    error_patterns text[], error_regex text
) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT (contained IS NULL OR payload @> contained)
        AND (error_patterns IS NULL OR lower(last_error COLLATE "C") LIKE ANY (error_patterns))
        AND (error_regex IS NULL OR last_error COLLATE "C" ~ error_regex)
        AND (search_patterns IS NULL OR lower(last_error COLLATE "C") LIKE ANY (search_patterns)
            OR lower(payload::text COLLATE "C") LIKE ANY (search_patterns))
        AND (search_regex IS NULL OR last_error COLLATE "C" ~ search_regex OR payload::text COLLATE "C" ~ search_regex)
$$;
