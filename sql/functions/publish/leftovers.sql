-- What rollouts leave behind: settings that live workers disagree with, and schedules that were renamed
-- or deleted in the code.

CREATE OR REPLACE FUNCTION queuety.live_publishers() RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT p.id FROM queuety.publisher p WHERE p.seen_at + p.lease > statement_timestamp())
$$;

-- The first 100 of [{"kind", "name"}] that some live worker declares otherwise than the database has
-- them. Where no live worker declares one, the newest `migrate --app` counts.
CREATE OR REPLACE FUNCTION queuety.disagreements() RETURNS jsonb
LANGUAGE sql STABLE AS $$
    WITH current AS (
        SELECT d.*, p.lease IS NOT NULL AS is_live, bool_or(p.lease IS NOT NULL) OVER same_name AS has_live,
            max(d.declared_at) OVER same_name AS newest_at
        FROM queuety.declaration d JOIN queuety.publisher p ON p.id = d.publisher_id
        WHERE p.lease IS NULL OR p.id = ANY (queuety.live_publishers())
        WINDOW same_name AS (PARTITION BY d.kind, d.name)
    ), wanted AS (
        SELECT DISTINCT c.kind, c.name, c.value FROM current c
        WHERE c.is_live OR (NOT c.has_live AND c.declared_at = c.newest_at)
    )
    SELECT to_jsonb(ARRAY(
        SELECT DISTINCT jsonb_build_object('kind', w.kind, 'name', w.name) FROM wanted w
        WHERE NOT queuety.is_in_force((w.kind, w.name, NULL, NULL, NULL, w.value)::queuety.declaration)
        ORDER BY 1 LIMIT 100))
$$;

-- The schedules that code once declared, and that none of these publishers does.
CREATE OR REPLACE FUNCTION queuety.schedules_not_declared_by(publisher_ids bigint[]) RETURNS SETOF text
LANGUAGE sql STABLE SET jit = off AS $$
    SELECT s.name FROM queuety.schedule s
    WHERE s.is_declared AND (
        SELECT true FROM queuety.declaration d
        WHERE d.kind = 'schedule' AND d.name = s.name AND d.publisher_id + 0 = ANY (publisher_ids)
        LIMIT 1) IS NULL
    ORDER BY s.name
$$;

-- The live publishers, and a `migrate --app` that is newer than they are: it comes before its workers.
CREATE OR REPLACE FUNCTION queuety.current_publishers() RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT queuety.live_publishers()
        || ARRAY(
            SELECT p.id FROM queuety.publisher p
            WHERE p.lease IS NULL OR p.seen_at + p.lease > statement_timestamp()
            ORDER BY p.published_at DESC LIMIT 1)
$$;

-- The first 100 schedules that code once declared, and that no current publisher does.
CREATE OR REPLACE FUNCTION queuety.undeclared_schedules() RETURNS text[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT * FROM queuety.schedules_not_declared_by(queuety.current_publishers()) LIMIT 100)
$$;

-- Changes whenever undeclared_schedules may have, and is much cheaper to ask for.
CREATE OR REPLACE FUNCTION queuety.schedules_fingerprint() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT md5(concat_ws(' ', ARRAY(SELECT DISTINCT unnest(queuety.current_publishers()) ORDER BY 1),
        count(*), max(s.created_at)))
    FROM queuety.schedule s WHERE s.is_declared
$$;

-- Removes the schedules that neither this publisher nor a live worker declares. Returns {"removed",
-- "kept"}, where "kept" are those that only live workers still declare.
CREATE OR REPLACE FUNCTION queuety.prune_schedules(publisher_id bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    removed CONSTANT text[] :=
        ARRAY(SELECT queuety.schedules_not_declared_by(queuety.live_publishers() || publisher_id));
BEGIN
    DELETE FROM queuety.schedule s WHERE s.name = ANY (removed);
    DELETE FROM queuety.declaration d WHERE d.kind = 'schedule' AND d.name = ANY (removed);
    RETURN jsonb_build_object(
        'removed', removed, 'kept', ARRAY(SELECT queuety.schedules_not_declared_by(ARRAY[publisher_id])));
END $$;
