-- Listing batches, running ones first. No index tells those from the rest, so a call searches a bounded
-- stretch of ids.

CREATE OR REPLACE FUNCTION queuety.is_batch_match(id bigint, name text, search text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT search IS NULL OR strpos(lower(name), lower(search)) > 0
        OR id = CASE WHEN search ~ '^#?[0-9]{1,18}$' THEN ltrim(search, '#')::bigint END
$$;

-- Returns {"batches": rows of queuety_batches, "next"}. `search` is a part of a name, in any case, or an id.
--
-- "next" is NULL at the end, and otherwise the arguments to go on with: {"running_before"} while running
-- batches are left, and then {"before_id"}. A page can be short, or empty, and yet not be the last.
CREATE OR REPLACE FUNCTION queuety.find_batches(
    search text = NULL, running_before bigint = NULL, before_id bigint = NULL, most int = 50
) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    stretch CONSTANT int := 150000;
    newest CONSTANT bigint := (SELECT max(b.id) FROM queuety.batch b);
    -- Batches before the stretch are listed early if they are named by id, or if the oldest jobs are theirs.
    early CONSTANT bigint[] := ARRAY(
        SELECT b.id FROM queuety.batch b WHERE b.id <= newest - stretch AND b.id = ANY (ARRAY(
            SELECT oldest.batch_id FROM (SELECT j.batch_id FROM queuety.job j ORDER BY j.id LIMIT 5000) oldest
            UNION SELECT ltrim(search, '#')::bigint WHERE search ~ '^#?[0-9]{1,18}$')));
    ids bigint[] := '{}';
    others bigint[];
    next jsonb;
BEGIN
    PERFORM queuety.refuse('most must be 1 or more') WHERE (most > 0) IS NOT true;
    IF before_id IS NULL THEN
        ids := ARRAY(
            SELECT b.id FROM (
                SELECT b.id, b.name FROM queuety.batch b WHERE b.id > newest - stretch AND b.finished_at IS NULL
                UNION ALL
                SELECT b.id, b.name FROM queuety.batch b WHERE b.id = ANY (early)) b
            WHERE b.id < coalesce(running_before, newest + 1) AND queuety.is_batch_match(b.id, b.name, search)
            ORDER BY b.id DESC LIMIT most + 1);
    END IF;

    IF cardinality(ids) > most THEN
        next := jsonb_build_object('running_before', ids[most]);
    ELSE
        before_id := least(before_id, newest + 1);
        others := ARRAY(
            SELECT b.id FROM queuety.batch b
            WHERE b.id < before_id AND b.id >= before_id - stretch AND queuety.is_batch_match(b.id, b.name, search)
                AND CASE WHEN b.id > newest - stretch THEN b.finished_at IS NOT NULL ELSE b.id <> ALL (early) END
            ORDER BY b.id DESC LIMIT most + 1 - cardinality(ids));
        ids := ids || others;
        next := CASE
            WHEN cardinality(ids) > most THEN jsonb_build_object('before_id', ids[most + 1] + 1)
            WHEN (SELECT min(b.id) FROM queuety.batch b) < before_id - stretch
                THEN jsonb_build_object('before_id', before_id - stretch) END;
    END IF;
    RETURN jsonb_build_object('next', next, 'batches', ARRAY(
        SELECT (SELECT to_jsonb(b) FROM queuety.batches b WHERE b.id = listed.id) FROM unnest(ids[:most]) listed (id)));
END $$;
