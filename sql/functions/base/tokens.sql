-- A number that was never given out before, even if a failover or a restore has set the sequence
-- back. It is the time in milliseconds, followed by three digits that tell apart the calls within one.
-- It stays below 2^53, so that a worker in JavaScript can read it from JSON.
CREATE OR REPLACE FUNCTION queuety.new_token() RETURNS bigint
LANGUAGE sql AS $$
    SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint * 1000
        + nextval('queuety.claim_token') % 1000
$$;
