-- The order in which a claim visits queues and priorities.

-- A worker that lists its queues serves them strictly in that order. A worker of all queues serves
-- priorities in order, and within a priority starts after the queue that filled its last claim.
CREATE OR REPLACE FUNCTION queuety.pick(INOUT round queuety.claim_round, queues text[])
LANGUAGE plpgsql AS $$
DECLARE
    is_listed CONSTANT boolean := queues IS NOT NULL;
    began CONSTANT timestamptz := clock_timestamp();
    mark jsonb;
    source record;
BEGIN
    IF NOT is_listed THEN
        mark := queuety.valid_bookmark(round.cursor, 'queues', round.at);
        round.used_bookmark := mark IS NOT NULL;
        queues := CASE WHEN mark IS NULL THEN queuety.ready_queues()
            ELSE ARRAY(SELECT jsonb_array_elements_text(mark)) END;
        round.cursor := queuety.move_bookmark(round.cursor, 'queues', to_jsonb(queues), mark, began);
    END IF;

    FOR source IN
        SELECT served.name, served.has_budget, level
        FROM (
            SELECT q.name, q.position, EXISTS (
                SELECT FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = q.name) AS has_budget
            FROM unnest(queues) WITH ORDINALITY AS q (name, position)
            WHERE NOT EXISTS (SELECT FROM queuety.paused_queue p WHERE p.queue = q.name)
        ) served, generate_series(0, 3) level
        ORDER BY CASE WHEN is_listed THEN served.position END, level DESC,
            served.name <= round.cursor ->> 'queue', served.name
    LOOP
        round := queuety.pick_level(round, source.name, source.level, source.has_budget);
        IF cardinality(round.picked) >= round.wanted THEN
            round.cursor := round.cursor || jsonb_build_object('queue', source.name);
            EXIT;
        END IF;
    END LOOP;
END $$;

-- The queues that have a ready job, due or not. It costs one index descent for each.
CREATE OR REPLACE FUNCTION queuety.ready_queues() RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    queues text[] := '{}';
    latest text := '';
BEGIN
    LOOP
        SELECT j.queue INTO latest FROM queuety.job j
        WHERE j.claim IS NULL AND j.waiting_for = 0 AND j.queue > latest ORDER BY j.queue LIMIT 1;
        EXIT WHEN NOT FOUND;
        queues := queues || latest;
    END LOOP;
    RETURN queues;
END $$;
