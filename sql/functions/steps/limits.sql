-- How much a job can store and wait for.

CREATE OR REPLACE FUNCTION queuety.most_steps() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 100000
$$;

-- That no receive has taken yet.
CREATE OR REPLACE FUNCTION queuety.most_signals() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 10000
$$;

-- That a suspended job has at once.
CREATE OR REPLACE FUNCTION queuety.most_waits() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 1000
$$;

-- Of a step's result or a signal's value, as JSON.
CREATE OR REPLACE FUNCTION queuety.most_value_bytes() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 1024 * 1024
$$;

-- A larger result is left out of a page of steps, so that a resumed job holds only those that it is using.
CREATE OR REPLACE FUNCTION queuety.most_inline_bytes() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 4096
$$;
