-- Which release's settings are in force during a rollout.
--
-- A publisher is one start of a worker, or one `migrate --app`. It declares handlers' settings,
-- schedules and the retention, and for each name the newest declaration takes effect. A worker holds
-- its declarations under a lease. Once that has run out, the newest of the others returns.

-- Begins a publication, or renews its lease. Returns its id, which the caller passes the next time.
-- A worker whose lease ran out during an outage passes it too, and so keeps its place in the order.
CREATE OR REPLACE FUNCTION queuety.begin_publication(lease interval, id bigint = NULL) RETURNS bigint
LANGUAGE sql AS $$
    INSERT INTO queuety.publisher
    SELECT given.id, timestamptz 'epoch' + given.id / 1000 * interval '1 ms', clock_timestamp(), lease
    FROM (SELECT coalesce(begin_publication.id, queuety.new_token()) OFFSET 0) given (id)
    ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, lease = excluded.lease
    RETURNING id
$$;

-- Returns false if the lease has run out, and the worker has to declare everything again.
-- A lease of 0 ends the publication.
CREATE OR REPLACE FUNCTION queuety.renew_publication(id bigint, lease interval) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.publisher p SET seen_at = clock_timestamp(), lease = renew_publication.lease
    WHERE p.id = renew_publication.id AND p.lease > '0';
    RETURN FOUND;
END $$;

-- `declared` is {"name": value, ...}. apply_declarations puts them into effect.
CREATE OR REPLACE FUNCTION queuety.declare(publisher_id bigint, kind text, declared jsonb) RETURNS void
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    publisher CONSTANT queuety.publisher := (SELECT p FROM queuety.publisher p WHERE p.id = publisher_id);
BEGIN
    PERFORM queuety.refuse(CASE kind
        WHEN 'handler' THEN queuety.handler_problem(key, value)
        WHEN 'schedule' THEN queuety.schedule_problem(queuety.declared_schedule(key, value))
        WHEN 'setting' THEN CASE WHEN key <> 'retention' OR NOT queuety.is_seconds(value)
            THEN 'the only setting is retention, in seconds' END
        ELSE format('expected handler, schedule or setting, got %L', left(kind, 60)) END)
    FROM jsonb_each(declared);

    -- Declarations without a lease never expire, so this keeps them from piling up. The newest one
    -- stays, in case this publisher turns out to be a worker.
    DELETE FROM queuety.declaration d WHERE d.ctid = ANY (ARRAY(
        SELECT older.ctid FROM jsonb_object_keys(declared) declared_name, LATERAL (
            SELECT o.ctid FROM queuety.declaration o
            WHERE o.kind = kind AND o.name = declared_name AND o.publisher_id <> publisher.id
                AND (SELECT p.lease IS NULL FROM queuety.publisher p WHERE p.id = o.publisher_id)
            ORDER BY o.declared_at DESC OFFSET 1 FOR UPDATE SKIP LOCKED) older
        WHERE publisher.lease IS NULL));
    INSERT INTO queuety.declaration AS d
    SELECT kind, key, publisher.id, publisher.published_at, clock_timestamp(), value
    FROM jsonb_each(declared) WHERE publisher.id IS NOT NULL
    ON CONFLICT ON CONSTRAINT declaration_pkey DO UPDATE
    SET (declared_at, apply_at, value) = (excluded.declared_at, excluded.apply_at, excluded.value);
END $$;

-- Whether the database has this value now.
CREATE OR REPLACE FUNCTION queuety.is_in_force(declared queuety.declaration) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE declared.kind
    WHEN 'handler' THEN
        RETURN EXISTS (
            SELECT FROM queuety.handler h WHERE h.name = declared.name AND h.settings = declared.value);
    WHEN 'schedule' THEN
        RETURN queuety.is_stored(queuety.declared_schedule(declared.name, declared.value));
    ELSE
        RETURN EXISTS (SELECT FROM queuety.installation i WHERE i.retention = queuety.seconds(declared.value));
    END CASE;
END $$;

CREATE OR REPLACE FUNCTION queuety.newest_declaration(of_kind text, of_name text) RETURNS queuety.declaration
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT d FROM queuety.declaration d WHERE d.kind = of_kind AND d.name = of_name
        ORDER BY d.declared_at DESC, d.publisher_id DESC LIMIT 1);
END $$;

-- Returns false if a user's transaction holds the row that it has to change.
CREATE OR REPLACE FUNCTION queuety.put_in_force(declared queuety.declaration) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '10ms' AS $$
BEGIN
    CASE declared.kind
    WHEN 'handler' THEN PERFORM queuety.store_handlers(jsonb_build_object(declared.name, declared.value));
    WHEN 'schedule' THEN PERFORM queuety.store_schedule(queuety.declared_schedule(declared.name, declared.value));
    ELSE PERFORM queuety.set_retention(queuety.seconds(declared.value));
    END CASE;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Deletes some declarations whose lease has run out. Where one of them is in force, the newest of the
-- others is to take its place. A value that someone has changed by hand since is left alone.
-- Returns whether there may be more.
CREATE OR REPLACE FUNCTION queuety.withdraw_declarations(reachable_for interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT int := 500;
    ended_ids bigint[];
    withdrawn queuety.declaration[];
BEGIN
    -- From here on their leases cannot be renewed.
    UPDATE queuety.publisher p SET lease = '0' WHERE p.ctid = ANY (ARRAY(
        SELECT late.ctid FROM queuety.publisher late
        WHERE late.lease > '0' AND queuety.has_run_out(late.seen_at, late.lease, reachable_for)
        FOR UPDATE SKIP LOCKED));
    ended_ids := ARRAY(SELECT p.id FROM queuety.publisher p WHERE p.lease = '0' FOR UPDATE SKIP LOCKED);

    WITH removed AS (
        DELETE FROM queuety.declaration d WHERE d.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.declaration old WHERE old.publisher_id = ANY (ended_ids)
            LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING d
    )
    SELECT coalesce(array_agg(r.d), '{}') INTO withdrawn FROM removed r;
    PERFORM queuety.hand_on(w) FROM unnest(withdrawn) w;

    DELETE FROM queuety.publisher p WHERE p.ctid = ANY (ARRAY(
        SELECT idle.ctid FROM queuety.publisher idle
        WHERE (idle.id = ANY (ended_ids) OR idle.seen_at < now() - interval '1 hour' AND idle.lease IS NULL)
            AND (SELECT true FROM queuety.declaration d WHERE d.publisher_id = idle.id LIMIT 1) IS NULL
        FOR UPDATE SKIP LOCKED));
    RETURN cardinality(withdrawn) = most;
END $$;

CREATE OR REPLACE FUNCTION queuety.hand_on(withdrawn queuety.declaration) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    heir CONSTANT queuety.declaration := queuety.newest_declaration(withdrawn.kind, withdrawn.name);
BEGIN
    IF withdrawn.apply_at IS NOT NULL OR (heir.value <> withdrawn.value AND queuety.is_in_force(withdrawn)) THEN
        UPDATE queuety.declaration d SET apply_at = clock_timestamp() WHERE d.ctid = (
            SELECT own.ctid FROM queuety.declaration own
            WHERE (own.kind, own.name, own.publisher_id) = (heir.kind, heir.name, heir.publisher_id)
            FOR UPDATE SKIP LOCKED);
    END IF;
END $$;

-- One short step of withdrawing and applying declarations. Returns 'done', 'more' if it should be
-- called again at once, or 'busy' if another call is at it.
CREATE OR REPLACE FUNCTION queuety.apply_declarations(reachable_for interval = NULL) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    -- Each takes a subtransaction, and PostgreSQL keeps track of 64 of those cheaply.
    most CONSTANT int := 60;
    began CONSTANT timestamptz := clock_timestamp();
    has_more boolean;
    due record;
    is_done boolean;
    visited int := 0;
BEGIN
    IF NOT pg_try_advisory_xact_lock(1903519097, 3) THEN
        RETURN 'busy';
    END IF;
    has_more := queuety.withdraw_declarations(reachable_for);

    FOR due IN
        SELECT d.ctid, d AS declared FROM queuety.declaration d
        WHERE d.apply_at <= (SELECT clock_timestamp()) ORDER BY d.apply_at LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
        is_done := (queuety.newest_declaration((due.declared).kind, (due.declared).name)).publisher_id
            <> (due.declared).publisher_id OR queuety.put_in_force(due.declared);
        UPDATE queuety.declaration d SET apply_at = CASE WHEN NOT is_done THEN clock_timestamp() + '2 s' END
        WHERE d.ctid = due.ctid;
        visited := visited + 1;
        -- Waiting for many locked rows would take long, so it leaves the rest for the next heartbeat.
        EXIT WHEN NOT is_done AND clock_timestamp() > began + '50 ms';
    END LOOP;

    IF EXISTS (SELECT FROM queuety.handler h WHERE h.first_published_at >= began) AND queuety.try_lock_sweeps()
    THEN
        PERFORM queuety.move_sweep('routing', '0');
    END IF;
    RETURN CASE WHEN has_more OR visited = most OR queuety.route_waiting_jobs('infinity')
        THEN 'more' ELSE 'done' END;
END $$;
