-- Listing batches, running ones first. No index tells those from the rest, so a call searches a bounded
-- stretch of ids.

-- These rows of queuety_batches, in this order. "processing" says how many of a batch's pending jobs are running.
CREATE OR REPLACE FUNCTION queuety.batch_summaries(ids bigint[]) RETURNS jsonb[]
LANGUAGE sql STABLE AS $$
    WITH running (jobs) AS MATERIALIZED (
        SELECT jsonb_object_agg(r.batch_id, r.count) FROM (
            SELECT j.batch_id, count(*) FROM queuety.job j
            WHERE j.worker_id IS NOT NULL AND j.batch_id = ANY (ids) GROUP BY j.batch_id) r
    )
    SELECT ARRAY(
        SELECT (SELECT to_jsonb(b) FROM queuety.batches b WHERE b.id = listed.id)
            || jsonb_build_object('processing', coalesce((SELECT r.jobs -> listed.id::text FROM running r), '0'))
        FROM unnest(ids) listed (id))
$$;

-- Returns {"batches": summaries, "next"}. `search` is a part of a name, in any case, or an id.
-- Written as #7, it is only an id, if there is such a batch.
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
    named_id CONSTANT bigint := CASE WHEN search ~ '^#?[0-9]{1,18}$' THEN ltrim(search, '#')::bigint END;
    part CONSTANT text := lower(search);
    -- These are listed with the running batches of the stretch: the one that is named by id, and those of
    -- the oldest jobs.
    early CONSTANT bigint[] := ARRAY(
        SELECT b.id FROM queuety.batch b WHERE b.id = ANY (ARRAY(
            SELECT oldest.batch_id FROM (SELECT j.batch_id FROM queuety.job j ORDER BY j.id LIMIT 5000) oldest
            UNION SELECT named_id)));
    ids bigint[] := '{}';
    others bigint[];
    next jsonb;
BEGIN
    PERFORM queuety.refuse('most must be 1 or more') WHERE (most > 0) IS NOT true;
    IF search LIKE '#%' AND EXISTS (SELECT FROM queuety.batch b WHERE b.id = named_id) THEN
        RETURN jsonb_build_object('next', NULL, 'batches', queuety.batch_summaries(ARRAY[named_id]));
    ELSIF before_id IS NULL THEN
        ids := ARRAY(
            SELECT b.id FROM (
                SELECT b.id, b.name FROM queuety.batch b WHERE b.id > newest - stretch AND b.finished_at IS NULL
                UNION
                SELECT b.id, b.name FROM queuety.batch b WHERE b.id = ANY (early)) b
            WHERE b.id < coalesce(running_before, newest + 1)
                AND (part IS NULL OR strpos(lower(b.name), part) > 0 OR b.id = named_id)
            ORDER BY b.id DESC LIMIT most + 1);
    END IF;

    IF cardinality(ids) > most THEN
        next := jsonb_build_object('running_before', ids[most]);
    ELSE
        before_id := least(before_id, newest + 1);
        others := ARRAY(
            SELECT b.id FROM queuety.batch b
            WHERE b.id < before_id AND b.id >= before_id - stretch AND (part IS NULL OR strpos(lower(b.name), part) > 0)
                AND (b.finished_at IS NOT NULL OR b.id <= newest - stretch) AND b.id <> ALL (early)
            ORDER BY b.id DESC LIMIT most + 1 - cardinality(ids));
        ids := ids || others;
        next := CASE
            WHEN cardinality(ids) > most THEN jsonb_build_object('before_id', ids[most + 1] + 1)
            WHEN (SELECT min(b.id) FROM queuety.batch b) < before_id - stretch
                THEN jsonb_build_object('before_id', before_id - stretch) END;
    END IF;
    RETURN jsonb_build_object('next', next, 'batches', queuety.batch_summaries(ids[:most]));
END $$;
