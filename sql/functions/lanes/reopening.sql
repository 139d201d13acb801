-- Opening gates before their time, because a group has room or a limit has changed. That may happen in
-- a user's transaction, which must not lock a gate. So it appends a row to queuety.reopening, and a
-- worker opens the gates as deferred work.

-- The rows that are due. Only those of the last seconds are read, so that the dead ones which an old
-- snapshot keeps cost nothing. A change of a limit, which may commit late, is dated '-infinity'.
CREATE OR REPLACE FUNCTION queuety.due_reopenings(most int) RETURNS SETOF tid
LANGUAGE sql STABLE AS $$
    (SELECT r.ctid FROM queuety.reopening r
     WHERE r.due_at BETWEEN statement_timestamp() - interval '6 s' AND statement_timestamp()
     ORDER BY r.due_at LIMIT most)
    UNION ALL
    (SELECT r.ctid FROM queuety.reopening r WHERE r.due_at = '-infinity' LIMIT most)
$$;

-- For maintain(): brings back the rows that no worker came to in time. Returns whether there may be more.
CREATE OR REPLACE FUNCTION queuety.renew_reopenings() RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.reopening r SET due_at = statement_timestamp() WHERE r.ctid = ANY (ARRAY(
        SELECT old.ctid FROM queuety.reopening old
        WHERE old.due_at > '-infinity' AND old.due_at < statement_timestamp() - interval '6 s'
        ORDER BY old.due_at LIMIT 1000 FOR UPDATE SKIP LOCKED));
    RETURN FOUND;
END $$;

-- For groups in which jobs have given up their places. The caller announces that there is room.
CREATE OR REPLACE FUNCTION queuety.reopen_groups(groups text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.reopening
    SELECT DISTINCT held.key, -9223372036854775808, held.key, NULL::bigint, statement_timestamp(), false
    FROM unnest(groups) name, queuety.limit_lock_key('group', name) held (key)
    WHERE (SELECT true FROM queuety.gate g WHERE g.limit_key = held.key AND isfinite(g.opens_at)
           ORDER BY g.id DESC, g.changed_at DESC LIMIT 1);
END $$;

-- For a limit that has changed. A claim that is under way may yet park a lane by the old one, so its
-- gates are opened once more a little later.
CREATE OR REPLACE FUNCTION queuety.reopen_limit(key bigint) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO queuety.reopening VALUES (key, -9223372036854775808, key, NULL, '-infinity', true);
    SELECT queuety.announce(NULL);
$$;

-- The same for all the limits that a handler's jobs wait for.
CREATE OR REPLACE FUNCTION queuety.reopen_handler(handler text) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO queuety.reopening VALUES (-9223372036854775808, -9223372036854775808, 9223372036854775807,
        queuety.handler_lane(handler), '-infinity', true);
    SELECT queuety.announce(NULL);
$$;

-- One step of that work. It takes at most 100 locks, and looks at 2,000 gates or so.
CREATE OR REPLACE FUNCTION queuety.reopen_gates() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    work_left int := 2000;
    task record;
    visited record;
    is_done boolean;
    queues text[] := '{}';
BEGIN
    FOR task IN
        SELECT r.ctid, r.* FROM queuety.reopening r WHERE r.ctid = ANY (ARRAY(SELECT * FROM queuety.due_reopenings(100)))
        FOR UPDATE SKIP LOCKED
    LOOP
        EXIT WHEN work_left <= 0;
        work_left := work_left - 20;
        -- A claim that holds the lock may have found the limit closed, and be about to close a gate.
        CONTINUE WHEN task.first_key = task.last_key AND NOT pg_try_advisory_xact_lock(task.first_key);
        IF task.repeats THEN
            INSERT INTO queuety.reopening VALUES (task.first_key, task.first_gate, task.last_key,
                task.handler_lane, clock_timestamp() + '1 s', false);
        END IF;

        is_done := true;
        FOR visited IN
            SELECT g.ctid, g.* FROM queuety.gate g
            WHERE (g.limit_key, g.id) >= (task.first_key, task.first_gate) AND g.limit_key <= task.last_key
            ORDER BY g.limit_key, g.id
        LOOP
            is_done := work_left > -100;
            work_left := work_left - 1;
            IF is_done AND visited.handler_lane IN (task.handler_lane, queuety.step_lane(task.handler_lane)) IS NOT false
                AND visited.opens_at BETWEEN statement_timestamp() AND '9999-12-31Z'
            THEN
                work_left := work_left - CASE WHEN task.first_key = task.last_key THEN 0 ELSE 20 END;
                is_done := pg_try_advisory_xact_lock(visited.limit_key);
                IF is_done THEN
                    UPDATE queuety.gate g SET opens_at = clock_timestamp(), changed_at = clock_timestamp()
                    WHERE g.ctid = visited.ctid;
                    is_done := FOUND;
                    queues := queues || CASE WHEN visited.is_window THEN ARRAY[visited.queue] END;
                END IF;
            END IF;
            IF NOT is_done THEN
                INSERT INTO queuety.reopening VALUES (visited.limit_key, visited.id, task.last_key,
                    task.handler_lane, statement_timestamp(), false);
                EXIT;
            END IF;
        END LOOP;
        DELETE FROM queuety.reopening r WHERE r.ctid = task.ctid;
    END LOOP;
    PERFORM queuety.announce(q.name) FROM (SELECT DISTINCT unnest(queues)) q (name);
END $$;
