-- A chain is a list of jobs in which each is a child of the one before.

CREATE OR REPLACE FUNCTION queuety.chain(jobs jsonb, queue text = NULL, catch text = NULL)
RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    shared CONSTANT jsonb := jsonb_build_object('queue', queue, 'catch', catch);
    link record;
    first_id bigint;
    previous_id bigint;
BEGIN
    jobs := coalesce(jobs, '[]');  -- what jsonb_agg makes of no rows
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
