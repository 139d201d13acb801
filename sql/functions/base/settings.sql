-- The settings that apply to a job: its handler's published ones, and its dispatch's options.

-- The dispatch's options outweigh the handler's settings, except that nothing outweighs `tries`.
CREATE OR REPLACE FUNCTION queuety.merge_settings(published jsonb, options jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN options IS NULL THEN coalesce(published, '{}')
        WHEN published ? 'tries' THEN published || (options - 'max_attempts')
        ELSE coalesce(published, '{}') || options
    END
$$;

CREATE OR REPLACE FUNCTION queuety.max_attempts_in(settings jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((settings -> 'tries')::int, (settings -> 'max_attempts')::int, 3)
$$;

CREATE OR REPLACE FUNCTION queuety.settings_of(job queuety.job) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN queuety.merge_settings(
        (SELECT h.settings FROM queuety.handler h WHERE h.name = job.handler), job.options);
END $$;

CREATE OR REPLACE FUNCTION queuety.cost_in(settings jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((settings -> 'cost_units')::int, 1)
$$;

CREATE OR REPLACE FUNCTION queuety.rate_cost_in(settings jsonb) RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce((settings -> 'rate_cost')::int, 1)
$$;

-- The key of the window that a rate limit on the job would use.
CREATE OR REPLACE FUNCTION queuety.window_key(handler text, rate_key text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT coalesce('key ' || rate_key, 'handler ' || handler)
$$;
