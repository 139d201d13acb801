"""A record of every exchange that real workers make, in the table `call`."""

COUNT_CALLS = """
    CREATE TABLE public.call (worker_id bigint, reported int, claimed int);
    ALTER FUNCTION queuety.exchange RENAME TO real_exchange;
    CREATE FUNCTION queuety.exchange(
        bigint, int, int, jsonb, bigint[], bigint[], bigint[], jsonb, jsonb
    ) RETURNS json LANGUAGE plpgsql AS $$
    DECLARE
        reply json := queuety.real_exchange($1, $2, $3, $4, $5, $6, $7, $8, $9);
    BEGIN
        INSERT INTO public.call VALUES ($1, cardinality($5), json_array_length(reply -> 'jobs'));
        RETURN reply;
    END $$
"""
