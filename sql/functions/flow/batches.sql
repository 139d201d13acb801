-- Tracked batches. A callback is stored in its batch's row, and is removed from there by the
-- transaction that enqueues it. That transaction holds the row's lock, so it happens exactly once.

-- Adds to the batch's counts of completed (`done`), buried (`lost`) and cancelled (`dropped`) jobs, and
-- enqueues the callbacks that have become due.
CREATE OR REPLACE FUNCTION queuety.advance_batch(batch_id bigint, done int, lost int, dropped int)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch queuety.batch;
    is_finished boolean;
    due text[];
    callback jsonb;
    job_id bigint;
BEGIN
    UPDATE queuety.batch b
    SET completed = b.completed + done, buried = b.buried + lost, cancelled = b.cancelled + dropped,
        finished_at = CASE WHEN b.completed + b.buried + b.cancelled + done + lost + dropped = b.total
            THEN clock_timestamp() END
    WHERE b.id = batch_id RETURNING * INTO batch;
    is_finished := batch.finished_at IS NOT NULL;

    due := array_remove(ARRAY[
        CASE WHEN batch.buried > 0 OR lost > 0 THEN 'catch' END,
        CASE WHEN is_finished AND batch.cancelled_at IS NULL
            AND (batch.allow_failures OR batch.completed = batch.total) THEN 'then' END,
        CASE WHEN is_finished THEN 'finally' END], NULL);
    IF batch.callbacks ?| due THEN
        UPDATE queuety.batch b SET callbacks = b.callbacks - due WHERE b.id = batch_id;
        FOR callback IN
            SELECT batch.callbacks -> kind FROM unnest(due) kind WHERE batch.callbacks ? kind
        LOOP
            job_id := queuety.enqueue(callback ->> 'handler',
                coalesce(callback -> 'payload', jsonb_build_object('batch_id', batch_id)),
                queuety.options_in(callback));
            UPDATE queuety.job j
            SET options = coalesce(j.options, '{}') || jsonb_build_object('callback_of', batch.id)
            WHERE j.id = job_id;
        END LOOP;
    END IF;
END $$;

-- Counts members that have finished. It never waits for the batch's row, which a user's open
-- transaction may hold. It stores the change instead, for a worker to apply later.
CREATE OR REPLACE FUNCTION queuety.count_in_batch(
    batch_id bigint, completed int, buried int, cancelled int, tries int = 0
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM queuety.batch b WHERE b.id = batch_id FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        PERFORM queuety.advance_batch(batch_id, completed, buried, cancelled);
    ELSIF EXISTS (SELECT FROM queuety.batch b WHERE b.id = batch_id) THEN
        INSERT INTO queuety.batch_change
        VALUES (batch_id, completed, buried, cancelled, tries, queuety.next_try_at(tries));
        PERFORM queuety.announce(NULL) WHERE tries = 0;
    END IF;
END $$;

-- Those of a batch that is still locked are stored again, added up into one.
CREATE OR REPLACE FUNCTION queuety.apply_batch_changes() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    change record;
BEGIN
    FOR change IN
        WITH taken AS (
            DELETE FROM queuety.batch_change c WHERE c.ctid = ANY (ARRAY(
                SELECT due.ctid FROM queuety.batch_change due WHERE due.due_at <= statement_timestamp()
                ORDER BY due.due_at LIMIT 200 FOR UPDATE SKIP LOCKED))
            RETURNING c.*
        )
        SELECT t.batch_id, sum(t.completed)::int AS completed, sum(t.buried)::int AS buried,
            sum(t.cancelled)::int AS cancelled, max(t.tries) AS tries
        FROM taken t GROUP BY t.batch_id
    LOOP
        PERFORM queuety.count_in_batch(
            change.batch_id, change.completed, change.buried, change.cancelled, change.tries + 1);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION queuety.track_batches() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    ended record;
BEGIN
    FOR ended IN
        SELECT f.batch_id, count(*) FILTER (WHERE f.status = 'completed')::int AS completed,
            count(*) FILTER (WHERE f.status = 'buried')::int AS buried,
            count(*) FILTER (WHERE f.status = 'cancelled')::int AS cancelled
        FROM finished f
        -- A member is counted once its result is there, so that the callbacks can read it.
        WHERE f.batch_id IS NOT NULL AND (
            SELECT m.awaited_from FROM queuety.missing_result m
            WHERE (m.job_id, m.claim) = (f.id, f.claim)) IS NULL
        GROUP BY f.batch_id
    LOOP
        PERFORM queuety.count_in_batch(ended.batch_id, ended.completed, ended.buried, ended.cancelled);
    END LOOP;
    RETURN NULL;
END $$;

IF installed_version < 1 THEN
    CREATE TRIGGER track_batches AFTER INSERT ON queuety.history
    REFERENCING NEW TABLE AS finished FOR EACH STATEMENT EXECUTE FUNCTION queuety.track_batches();
END IF;

-- `callbacks` is {"then": item, "catch": item, "finally": item}, where each is optional.
CREATE OR REPLACE FUNCTION queuety.create_batch(
    jobs jsonb, callbacks jsonb = '{}', allow_failures boolean = false, name text = NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    batch_id bigint;
    ids bigint[];
BEGIN
    jobs := coalesce(jobs, '[]');  -- what jsonb_agg makes of no rows
    PERFORM queuety.check_job_list(jobs);
    PERFORM queuety.refuse_unique_members(jobs, 'batch');
    PERFORM queuety.refuse(queuety.name_problem('name', name)) WHERE name IS NOT NULL;
    callbacks := coalesce(callbacks, '{}');
    PERFORM queuety.refuse('callbacks must be a JSON object') WHERE jsonb_typeof(callbacks) <> 'object';
    PERFORM queuety.refuse(format('callback %s: ', to_json(kind)) || CASE
        WHEN kind NOT IN ('then', 'catch', 'finally') THEN 'expected then, catch or finally'
        ELSE queuety.later_job_problem(item) END)
    FROM jsonb_each(callbacks) AS callback (kind, item);

    INSERT INTO queuety.batch AS b (name, total, allow_failures, callbacks, created_at)
    VALUES (name, jsonb_array_length(jobs), coalesce(allow_failures, false), callbacks, clock_timestamp())
    RETURNING b.id INTO batch_id;
    ids := queuety.enqueue_many(jobs, batch_id);
    UPDATE queuety.batch b SET first_job_id = ids[1], last_job_id = ids[cardinality(ids)]
    WHERE b.id = batch_id;
    PERFORM queuety.advance_batch(batch_id, 0, 0, 0) WHERE ids = '{}';
    RETURN batch_id;
END $$;
