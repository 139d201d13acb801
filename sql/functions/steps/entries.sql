-- The call with which a worker stores the steps of all its jobs, and asks about their sleeps and signals, in one
-- commit. An entry that cannot be applied gets a reply that says so, and the others go through.

-- Stores, as a set, the entries that are nothing unusual: new and valid steps of jobs that are on their first
-- attempt. Returns their positions.
CREATE OR REPLACE FUNCTION queuety.store_plain_steps(entries queuety.step_entry[]) RETURNS int[]
LANGUAGE plpgsql AS $$
DECLARE
    locked int[];
    first_ids bigint[];
    stored int[];
    stored_ids bigint[];
    at CONSTANT timestamptz := clock_timestamp();
BEGIN
    SELECT array_agg(e.ordinality), array_agg(e.id) FILTER (WHERE NOT j.has_steps) INTO locked, first_ids
    FROM unnest(entries) WITH ORDINALITY e, LATERAL (
        SELECT queuety.has_steps(own.options) FROM queuety.job own
        WHERE e.kind = 'step' AND own.id = e.id AND own.claim = e.claim AND own.verdict IS NULL
            AND NOT queuety.has_had_setbacks(own.attempts, own.losses, own.options)
        FOR NO KEY UPDATE SKIP LOCKED) j;
    IF locked IS NULL THEN
        RETURN '{}';
    ELSIF first_ids IS NOT NULL THEN  -- as in lock_for_steps
        PERFORM queuety.free_reused_ids(first_ids);
    END IF;

    -- This needs a snapshot that was taken after the locks.
    WITH new AS MATERIALIZED (
        SELECT * FROM (
            SELECT e.*, queuety.measure_result(e.result) AS bytes,
                coalesce(last.number, 0) + (row_number() OVER (PARTITION BY e.id ORDER BY e.name COLLATE "C"))::int
                    AS number
            FROM (
                SELECT DISTINCT ON (own.id, own.name COLLATE "C") own.* FROM unnest(entries) WITH ORDINALITY own
                WHERE own.ordinality = ANY (locked)
                ORDER BY own.id, own.name COLLATE "C", own.ordinality
            ) e LEFT JOIN queuety.last_step_number(e.id) last (number) ON true
            WHERE (SELECT true FROM queuety.step s WHERE (s.job_id, s.name) = (e.id, e.name)) IS NULL
        ) numbered WHERE queuety.step_problem(name, kind, number, bytes, NULL) IS NULL
    ), inserted AS (
        INSERT INTO queuety.step SELECT step.* FROM new n, queuety.new_step(
            n.id, n.name, n.kind, n.number, n.result, n.bytes, n.microseconds, at) step
    )
    SELECT coalesce(array_agg(n.ordinality), '{}'), array_agg(n.id) FILTER (WHERE n.id = ANY (first_ids))
    INTO stored, stored_ids FROM new n;
    IF stored_ids IS NOT NULL THEN
        PERFORM queuety.mark_steps(stored_ids, true);
    END IF;
    RETURN stored;
END $$;

CREATE OR REPLACE FUNCTION queuety.entry_problem(entry queuety.step_entry) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN entry.kind IN ('step', 'sleep', 'receive') IS NOT true
            THEN format('an entry''s kind must be step, sleep or receive, got %L', left(entry.kind, 60))
        WHEN (entry.kind = 'sleep' OR entry.seconds IS NOT NULL) AND NOT queuety.is_seconds(entry.seconds)
            THEN format('step %L must wait from 0 seconds to 100 years, got %s',
                left(entry.name, 255), coalesce(left(entry.seconds::text, 60), 'null'))
        WHEN entry.kind = 'receive' THEN queuety.name_problem('a signal''s name', entry.signal)
    END
$$;

-- Applies any one entry. An entry whose name has an outcome changes nothing, so it is safe to send one twice.
-- `bytes` is the size of the value that it has stored.
CREATE OR REPLACE FUNCTION queuety.apply_entry(entry queuety.step_entry, OUT reply json, OUT bytes int)
LANGUAGE plpgsql AS $$
DECLARE
    obstacle CONSTANT text := queuety.lock_for_steps(entry.id, entry.claim);
    at CONSTANT timestamptz := clock_timestamp();
    stored queuety.step;
    step queuety.step;
    problem text;
BEGIN
    bytes := 0;
    IF obstacle IS NOT NULL THEN
        reply := json_build_object('state', obstacle);
        RETURN;
    END IF;
    SELECT * INTO stored FROM queuety.step s WHERE (s.job_id, s.name) = (entry.id, entry.name);
    step := stored;
    IF NOT FOUND THEN
        step := queuety.new_step(entry.id, entry.name, entry.kind, queuety.next_step_number(entry.id),
            entry.result, queuety.measure_result(entry.result), entry.microseconds, at);
    END IF;
    problem := coalesce(queuety.entry_problem(entry),
        queuety.step_problem(entry.name, entry.kind, step.number, step.result_bytes, stored.kind));
    IF problem IS NOT NULL THEN
        reply := json_build_object('state', 'refused', 'message', problem);
        RETURN;
    END IF;

    IF stored.finished_at IS NULL THEN
        IF entry.kind <> 'step' THEN
            step.deadline := CASE WHEN stored.name IS NULL THEN at + queuety.seconds(entry.seconds) ELSE step.deadline END;
            step.signal := CASE WHEN entry.kind = 'receive' THEN entry.signal END;  -- a deploy may change it
            step := queuety.try_to_end_wait(step, at);
        END IF;
        IF stored.name IS NULL THEN
            INSERT INTO queuety.step VALUES (step.*);
        ELSIF step.finished_at IS NOT NULL OR step.signal <> stored.signal THEN
            UPDATE queuety.step s SET finished_at = step.finished_at, signal = step.signal, error = step.error,
                result = step.result, result_bytes = step.result_bytes
            WHERE (s.job_id, s.name) = (entry.id, entry.name);
        END IF;
        PERFORM queuety.mark_steps(ARRAY[entry.id], step.finished_at IS NOT NULL);
        bytes := step.result_bytes;
    END IF;
    reply := queuety.outcome_of(step, (SELECT j.max_attempts FROM queuety.job j WHERE j.id = entry.id));
END $$;

-- Returns a reply for each entry, in order.
CREATE OR REPLACE FUNCTION queuety.store_steps(entries json) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    items CONSTANT queuety.step_entry[] := ARRAY(
        SELECT e FROM json_populate_recordset(NULL::queuety.step_entry, entries) e);
    replies json[] := array_fill('{"state":"finished"}'::json, ARRAY[cardinality(items)]);
    room int := 8 * 1024 * 1024;  -- a short entry may take a large signal
    stored int[];
    other record;
    applied record;
BEGIN
    IF cardinality(items) > 1000 THEN
        PERFORM queuety.refuse(format('one call takes at most 1000 entries, got %s', cardinality(items)));
    END IF;
    PERFORM queuety.require_read_committed();
    stored := queuety.store_plain_steps(items);
    IF cardinality(stored) < cardinality(items) THEN
        FOR other IN
            SELECT position, items[position] AS entry FROM generate_subscripts(items, 1) position
            WHERE position NOT IN (SELECT unnest(stored))
        LOOP
            replies[other.position] := '{"state":"deferred"}';
            CONTINUE WHEN room <= 0;
            applied := queuety.apply_entry(other.entry);
            replies[other.position] := applied.reply;
            room := room - applied.bytes;
        END LOOP;
    END IF;
    RETURN to_json(replies);
END $$;
