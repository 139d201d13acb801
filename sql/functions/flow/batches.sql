-- Tracked batches. A callback is stored in its batch's row, and is removed from there by the
-- transaction that enqueues it. That transaction holds the row's lock, so it happens exactly once.

-- The kinds of callback that a batch with these counts calls for.
CREATE OR REPLACE FUNCTION queuety.due_callbacks(
    total int, completed bigint, buried bigint, cancelled bigint, allow_failures boolean, cancelled_at timestamptz
) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(ARRAY[
        CASE WHEN buried > 0 THEN 'catch' END,
        CASE WHEN completed + buried + cancelled = total AND cancelled_at IS NULL AND (allow_failures OR completed = total)
            THEN 'then' END,
        CASE WHEN completed + buried + cancelled = total THEN 'finally' END], NULL)
$$;

-- Adds to the batch's counts of completed (`done`), buried (`lost`) and cancelled (`dropped`) jobs, and
-- enqueues the callbacks that have become due.
CREATE OR REPLACE FUNCTION queuety.advance_batch(batch_id bigint, done int, lost int, dropped int)
RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    batch queuety.batch;
    due text[];
    callback jsonb;
    job_id bigint;
BEGIN
    UPDATE queuety.batch b
    SET completed = b.completed + done, buried = b.buried + lost, cancelled = b.cancelled + dropped,
        finished_at = CASE WHEN b.completed + b.buried + b.cancelled + done + lost + dropped = b.total
            THEN clock_timestamp() END
    WHERE b.id = batch_id RETURNING * INTO batch;

    due := queuety.due_callbacks(
        batch.total, batch.completed, batch.buried, batch.cancelled, batch.allow_failures, batch.cancelled_at);
    IF lost > 0 AND batch.buried <= 0 THEN  -- a retry or a skip has come before the count of its burial
        due := 'catch'::text || due;
    END IF;
    IF batch.callbacks ?| due THEN
        PERFORM queuety.skip_ids_in_use();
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
            INSERT INTO queuety.batch_callback VALUES (batch_id, job_id) ON CONFLICT DO NOTHING;
        END LOOP;
    END IF;
END $$;

-- Stores counts for a worker to add to the batch later.
CREATE OR REPLACE FUNCTION queuety.count_later(change queuety.batch_change) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    change.due_at := queuety.next_try_at(change.tries);
    INSERT INTO queuety.batch_change VALUES (change.*);
    PERFORM queuety.announce(NULL) WHERE change.tries = 0;
END $$;

-- Counts members that have finished. It never waits for a batch's row, which a user's open transaction
-- may hold. And since callbacks can be many and large, it leaves the rest for later after 25 ms.
CREATE OR REPLACE FUNCTION queuety.count_in_batches(changes queuety.batch_change[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stop_at CONSTANT timestamptz := clock_timestamp() + '25 ms';
    change queuety.batch_change;
BEGIN
    FOR position IN 1 .. cardinality(changes) LOOP
        change := changes[position];
        IF position > 5 AND clock_timestamp() > stop_at THEN
            INSERT INTO queuety.batch_change SELECT * FROM unnest(changes[position:]);
            PERFORM queuety.announce(NULL);
            RETURN;
        END IF;
        PERFORM FROM queuety.batch b WHERE b.id = change.batch_id FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            PERFORM queuety.advance_batch(change.batch_id, change.completed, change.buried, change.cancelled);
        ELSIF EXISTS (SELECT FROM queuety.batch b WHERE b.id = change.batch_id) THEN
            PERFORM queuety.count_later(change);
        END IF;
    END LOOP;
END $$;

-- Those of a batch that is still locked are stored again, added up into one.
CREATE OR REPLACE FUNCTION queuety.apply_batch_changes() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    changes queuety.batch_change[];
BEGIN
    WITH taken AS (
        DELETE FROM queuety.batch_change c WHERE c.ctid = ANY (ARRAY(
            SELECT due.ctid FROM queuety.batch_change due WHERE due.due_at <= statement_timestamp()
            ORDER BY due.due_at LIMIT 200 FOR UPDATE SKIP LOCKED))
        RETURNING c.*
    )
    SELECT ARRAY(
        SELECT (t.batch_id, sum(t.completed), sum(t.buried), sum(t.cancelled), max(t.tries) + 1,
            min(t.due_at))::queuety.batch_change
        FROM taken t GROUP BY t.batch_id ORDER BY min(t.due_at))
    INTO changes;
    PERFORM queuety.count_in_batches(changes);
END $$;

CREATE OR REPLACE FUNCTION queuety.track_batches() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    changes queuety.batch_change[];
BEGIN
    -- For a job that ends alone, this costs far less than setting up the query below.
    PERFORM FROM finished f WHERE f.batch_id IS NOT NULL LIMIT 1;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    changes := ARRAY(
        SELECT (f.batch_id, count(*) FILTER (WHERE f.status = 'completed'),
            count(*) FILTER (WHERE f.status = 'buried'), count(*) FILTER (WHERE f.status = 'cancelled'),
            0, statement_timestamp())::queuety.batch_change
        FROM finished f
        -- A member is counted once its result is there, so that the callbacks can read it.
        WHERE f.batch_id IS NOT NULL AND (
            SELECT m.awaited_from FROM queuety.missing_result m
            WHERE (m.job_id, m.claim) = (f.id, f.claim)) IS NULL
        GROUP BY f.batch_id);
    IF changes <> '{}' THEN
        PERFORM queuety.count_in_batches(changes);
    END IF;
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
