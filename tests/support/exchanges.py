"""Watching, and tampering with, the exchanges that real workers make."""


def after_each_exchange(statements):
    """SQL that has `exchange` run these statements, which see its arguments and its `reply`."""
    return f"""
        ALTER FUNCTION queuety.exchange RENAME TO real_exchange;
        CREATE FUNCTION queuety.exchange(
            worker_id bigint, slots int, look_ahead int, cursor jsonb, completed bigint[],
            bigint[], bigint[], jsonb, jsonb
        ) RETURNS json LANGUAGE plpgsql AS $$
        DECLARE
            reply json := queuety.real_exchange($1, $2, $3, $4, $5, $6, $7, $8, $9);
        BEGIN
            {statements}
            RETURN reply;
        END $$;"""


# Keeps a record of every exchange in the table `call`.
COUNT_CALLS = "CREATE TABLE public.call (worker_id bigint, reported int, claimed int);"
COUNT_CALLS += after_each_exchange("""
    INSERT INTO public.call
    VALUES (worker_id, cardinality(completed), json_array_length(reply -> 'jobs'));""")
