-- Taking the unique keys of a whole list at once. unique.sql has the rules for one job.
--
-- Two calls with the same keys cannot deadlock as long as neither waits for a key while it holds a
-- later one. Inserting the keys in order obeys that. Going back to the keys that were there already
-- would not, so that step takes only locks that are free. If one is not, all is undone, and the caller
-- takes the keys one by one.

-- Looks at what holds each key, once the free ones have been inserted. The arrays are parallel, with
-- an element for each item. Returns the final ids, or NULL if it would have to wait for a lock.
CREATE OR REPLACE FUNCTION queuety.find_twins(
    keys bytea[], ids bigint[], replacing boolean[], with_parents boolean[]
) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    -- Above READ COMMITTED, a twin that the snapshot shows as running may have finished.
    is_snapshot_fresh CONSTANT boolean := current_setting('transaction_isolation') = 'read committed';
    final_ids bigint[];
    held_queues text[];
    must_wait boolean;
BEGIN
    WITH listed AS MATERIALIZED (
        SELECT l.id, l.key, l.has_parents, first_value(l.id) OVER same_key AS first_id,
            -- Once an item may change what holds its key, the later ones with that key must follow it.
            bool_or(l.replaces OR l.has_parents) OVER same_key AS is_involved,
            (SELECT queuety.holder_of(u.key, u.job_id, u.xmin) FROM queuety.unique_job u WHERE u.key = l.key)
                AS holder_id
        FROM unnest(keys, ids, replacing, with_parents) AS l (key, id, replaces, has_parents)
        WINDOW same_key AS (PARTITION BY l.key ORDER BY l.id)
    ), decided AS MATERIALIZED (
        SELECT l.*, twin.*, CASE
            WHEN l.key IS NULL OR l.holder_id = l.id THEN CASE WHEN NOT l.has_parents THEN l.id END
            WHEN l.is_involved THEN NULL
            WHEN l.holder_id = l.first_id OR twin.held_queue IS NOT NULL
                OR twin.is_running AND is_snapshot_fresh THEN l.holder_id END AS final_id
        FROM listed l LEFT JOIN LATERAL (
            -- As in hold_if_pending, a pending twin stays locked and a running one must not.
            SELECT queuety.counts_as_running(j.claim, j.options), (
                SELECT p.queue FROM queuety.job p
                WHERE p.id = j.id AND p.unique_key = l.key AND NOT queuety.counts_as_running(p.claim, p.options)
                FOR KEY SHARE SKIP LOCKED)
            FROM queuety.job j WHERE j.id = l.holder_id AND l.holder_id <> l.first_id AND j.unique_key = l.key
                AND (j.claim IS NOT NULL OR NOT queuety.is_past_deadline(j.options)) OFFSET 0
        ) twin (is_running, held_queue) ON true
    )
    SELECT array_agg(d.final_id ORDER BY d.id),
        array_agg(DISTINCT d.held_queue) FILTER (WHERE d.held_queue IS NOT NULL),
        -- An item that is left to `relate` must find its key, and its twin, locked for it.
        bool_or(CASE
            WHEN d.final_id IS NOT NULL OR d.key IS NULL OR d.holder_id = d.first_id THEN false
            WHEN d.is_running IS NOT NULL AND d.held_queue IS NULL THEN true
            ELSE NOT EXISTS (
                SELECT FROM queuety.unique_job u
                WHERE u.key = d.key AND queuety.holder_of(u.key, u.job_id, u.xmin) = d.holder_id
                FOR UPDATE SKIP LOCKED) END)
    INTO final_ids, held_queues, must_wait FROM decided d;
    -- Claims skip a twin while we hold its lock, so tell the workers when we commit.
    PERFORM queuety.announce(queue) FROM unnest(held_queues) queue;
    RETURN CASE WHEN NOT must_wait THEN final_ids END;
END $$;

-- Returns each item's key and its final id, which is one of these:
--
--   Its own id: it is to be inserted as it is.
--   Another id: that twin stands in for it.
--   NULL: it must go through `relate`, in order of key.
CREATE OR REPLACE FUNCTION queuety.take_unique_keys(
    jobs jsonb, ids bigint[], OUT keys bytea[], OUT final_ids bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    replacing boolean[];
    with_parents boolean[];
BEGIN
    SELECT array_agg(queuety.unique_key_for(item ->> 'handler', queuety.payload_in(item), item)),
        array_agg(coalesce(item -> 'replace' = 'true', false)), array_agg(item ->> 'after' IS NOT NULL)
    INTO keys, replacing, with_parents FROM jsonb_array_elements(jobs) item;

    -- Often every key is free, and ON CONFLICT would search the index for each once more.
    IF NOT true = ANY (with_parents) THEN
        BEGIN
            INSERT INTO queuety.unique_job
            SELECT l.key, l.id FROM unnest(keys, ids) AS l (key, id) WHERE l.key IS NOT NULL ORDER BY l.key;
            final_ids := ids;
            RETURN;
        EXCEPTION WHEN unique_violation THEN
            NULL;
        END;
    END IF;

    BEGIN
        INSERT INTO queuety.unique_job
        SELECT l.key, l.id FROM unnest(keys, ids) AS l (key, id) WHERE l.key IS NOT NULL ORDER BY l.key, l.id
        ON CONFLICT DO NOTHING;
        final_ids := queuety.find_twins(keys, ids, replacing, with_parents);
        IF final_ids IS NULL THEN
            RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back lets go of every key
        END IF;
    EXCEPTION WHEN SQLSTATE 'QP000' THEN
        final_ids := ARRAY(
            SELECT CASE WHEN l.key IS NULL AND NOT l.has_parents THEN l.id END
            FROM unnest(keys, ids, with_parents) AS l (key, id, has_parents));
    END;
END $$;

-- An item may have expired by the time it is inserted, and must then not stand in for later ones with its key.
-- Returns the final ids, with NULL for those. The keys are ours already, so `relate` will wait for none.
CREATE OR REPLACE FUNCTION queuety.without_expired_twins(ids bigint[], final_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    expired_ids CONSTANT bigint[] := ARRAY(
        SELECT e.job_id FROM queuety.expiry e
        WHERE e.job_id BETWEEN ids[1] AND ids[cardinality(ids)] AND e.due_at <= clock_timestamp()
            AND (e.job_id IN (SELECT unnest(ids))) IS TRUE);  -- IS TRUE keeps it a hashed list
BEGIN
    IF expired_ids = '{}' THEN
        RETURN final_ids;
    END IF;
    RETURN ARRAY(
        SELECT CASE WHEN l.final_id = l.id OR l.final_id NOT IN (SELECT unnest(expired_ids)) THEN l.final_id END
        FROM unnest(ids, final_ids) AS l (id, final_id));
END $$;
