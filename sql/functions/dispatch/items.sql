-- An item is a job in a list: {"handler", "payload", and options}.

CREATE OR REPLACE FUNCTION queuety.payload_in(item jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce(item -> 'payload', '{}')
$$;

-- An item's options: all but its handler and payload.
CREATE OR REPLACE FUNCTION queuety.options_in(item jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_strip_nulls(item - '{handler, payload}'::text[])
$$;

-- The options whose values tend to differ from one item to the next. A list's items are checked and
-- drafted a kind at a time, and these values do not make a new kind. The next four functions do what
-- is then left to do for each item.
CREATE OR REPLACE FUNCTION queuety.varying_options() RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT '{unique_key, order_key, concurrency_group, rate_key, rate_cost, delay, run_at,
        expires_in, expires_at}'::text[]
$$;

-- A bit for each of them that the item gives. Items of one kind must give the same ones.
CREATE OR REPLACE FUNCTION queuety.varying_options_in(item jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN NOT item ?| queuety.varying_options() THEN 0 ELSE
        (item ->> 'unique_key' IS NOT NULL)::int
        + 2 * (item ->> 'order_key' IS NOT NULL)::int
        + 4 * (item ->> 'concurrency_group' IS NOT NULL)::int
        + 8 * (item ->> 'rate_key' IS NOT NULL)::int
        + 16 * (item ->> 'rate_cost' IS NOT NULL)::int
        + 32 * (item ->> 'delay' IS NOT NULL)::int
        + 64 * (item ->> 'run_at' IS NOT NULL)::int
        + 128 * (item ->> 'expires_in' IS NOT NULL)::int
        + 256 * (item ->> 'expires_at' IS NOT NULL)::int END
$$;

-- As is_json_name, but quicker, since it need not take the text out of a value that stands alone.
CREATE OR REPLACE FUNCTION queuety.has_name_at(item jsonb, option text) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT jsonb_typeof(item -> option) = 'string' AND queuety.is_name(item ->> option)
$$;

CREATE OR REPLACE FUNCTION queuety.has_valid_varying_options(item jsonb, given int) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT (given & 1 = 0 OR queuety.has_name_at(item, 'unique_key'))
        AND (given & 2 = 0 OR queuety.has_name_at(item, 'order_key'))
        AND (given & 4 = 0 OR queuety.has_name_at(item, 'concurrency_group'))
        AND (given & 8 = 0 OR queuety.has_name_at(item, 'rate_key'))
        AND (given & 16 = 0 OR queuety.unmet_expectation('rate_cost', item -> 'rate_cost') IS NULL)
        AND (given & 32 = 0 OR queuety.unmet_expectation('delay', item -> 'delay') IS NULL)
        AND (given & 64 = 0 OR queuety.unmet_expectation('run_at', item -> 'run_at') IS NULL)
        AND (given & 128 = 0 OR queuety.unmet_expectation('expires_in', item -> 'expires_in') IS NULL)
        AND (given & 256 = 0 OR queuety.unmet_expectation('expires_at', item -> 'expires_at') IS NULL)
$$;

-- Puts the item's values into the options that were drafted for its kind.
CREATE OR REPLACE FUNCTION queuety.with_varying_options(options jsonb, item jsonb, given int) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_set_lax(jsonb_set_lax(jsonb_set_lax(jsonb_set_lax(options,
        '{order_key}', CASE WHEN given & 2 <> 0 THEN item -> 'order_key' END, true, 'return_target'),
        '{concurrency_group}', CASE WHEN given & 4 <> 0 THEN item -> 'concurrency_group' END, true, 'return_target'),
        '{rate_key}', CASE WHEN given & 8 <> 0 THEN item -> 'rate_key' END, true, 'return_target'),
        '{rate_cost}', CASE WHEN given & 16 <> 0 THEN item -> 'rate_cost' END, true, 'return_target')
$$;

-- The same for the deadline. `drafted_due_at` is the due time of the draft, from which its deadline lies as far as
-- the handler's expires_in says, unless the items give their own.
CREATE OR REPLACE FUNCTION queuety.with_varying_deadline(
    options jsonb, drafted_due_at timestamptz, item jsonb, at timestamptz
) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN queuety.with_deadline(
        jsonb_set_lax(options, '{expires_in}', nullif(item -> 'expires_in', 'null'), true, 'return_target'),
        coalesce(queuety.deadline_for(item, NULL, queuety.due_at(item, at)), queuety.due_at(item, at)
            + make_interval(secs => extract(epoch FROM queuety.deadline_in(options) - drafted_due_at))));
END $$;

-- Raises the error for the first item that is not valid. It is slow, so call it only if there is one.
CREATE OR REPLACE FUNCTION queuety.refuse_first_invalid(jobs jsonb) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.draft_job(item ->> 'handler', queuety.options_in(item), now(), position - 1),
        queuety.measure_payload(queuety.payload_in(item), position - 1)
    FROM jsonb_array_elements(jobs) WITH ORDINALITY AS listed (item, position);
    RAISE EXCEPTION 'has_valid_varying_options has refused an item that options_problem accepts';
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
