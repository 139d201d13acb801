-- Acting on many jobs, in pieces that a client commits one by one.
--
-- A piece holds the locks of up to 1,000 jobs, so it must not wait for a user's transaction. Workers could claim none
-- of those jobs meanwhile, and the user would get a deadlock by touching any of them. It reports such jobs as busy.

-- To measure a compressed payload we would have to read it, so we suppose that it has shrunk a lot.
CREATE OR REPLACE FUNCTION queuety.bytes_to_move(job_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        (SELECT j.payload_bytes FROM queuety.job j WHERE j.id = job_id),
        (SELECT pg_column_size(h.payload) * CASE WHEN pg_column_compression(h.payload) IS NULL THEN 1 ELSE 20 END
         FROM queuety.history h WHERE h.id = job_id), 0);
END $$;

-- How many of these jobs make one piece: up to 1,000, with up to 5,000 descendants, and 32 MiB of payloads for
-- each of the two. A job that alone has more descendants is a piece of its own.
CREATE OR REPLACE FUNCTION queuety.piece_size(action text, job_ids bigint[]) RETURNS int
LANGUAGE plpgsql STABLE AS $$
DECLARE
    most_bytes CONSTANT int := 32 * 1024 * 1024;
    most_descendants CONSTANT int := 5000;
    size int := (
        SELECT count(*) FROM (
            SELECT sum(queuety.bytes_to_move(id)) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
            FROM unnest(job_ids[:1000]) id) piece
        WHERE coalesce(piece.bytes_before, 0) < most_bytes);
    descendants bigint[];
BEGIN
    WHILE size > 1 AND action IN ('cancel', 'discard') LOOP
        descendants := queuety.all_descendants(job_ids[:size], action = 'discard', most_descendants + 1);
        EXIT WHEN cardinality(descendants) <= most_descendants
            AND (SELECT coalesce(sum(queuety.bytes_to_move(id)), 0) FROM unnest(descendants) id) <= most_bytes;
        size := greatest(size / 4, 1);
    END LOOP;
    RETURN size;
END $$;

-- Locks these jobs, and returns those that another transaction has locked or has just moved. A retry needs the
-- job's batch too.
CREATE OR REPLACE FUNCTION queuety.lock_piece(action text, job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT named.id FROM unnest(job_ids) AS named (id) WHERE CASE
            WHEN EXISTS (SELECT FROM queuety.job j WHERE j.id = named.id)
                THEN NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = named.id FOR UPDATE SKIP LOCKED)
            WHEN NOT EXISTS (SELECT FROM queuety.history h WHERE h.id = named.id) THEN false
            WHEN NOT EXISTS (SELECT FROM queuety.history h WHERE h.id = named.id FOR UPDATE SKIP LOCKED) THEN true
            WHEN action = 'retry' THEN (
                SELECT (
                    SELECT NOT EXISTS (SELECT FROM queuety.batch own WHERE own.id = b.id FOR NO KEY UPDATE SKIP LOCKED)
                    FROM queuety.batch b WHERE b.id = h.batch_id)
                FROM queuety.history h WHERE h.id = named.id AND h.status || '' = 'buried') END);
END $$;

-- Skips those of these locked jobs that can be skipped once their parents among them have been. Returns them.
CREATE OR REPLACE FUNCTION queuety.skip_children(parent_ids bigint[], job_ids bigint[], filter jsonb) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    skipped bigint[] := '{}';
BEGIN
    WHILE parent_ids <> '{}' AND job_ids <> '{}' LOOP
        parent_ids := ARRAY(
            SELECT o.id FROM queuety.obstacles_in_bulk('skip', ARRAY(
                SELECT d.child_id FROM queuety.dependency d WHERE d.parent_id = ANY (parent_ids)
                INTERSECT SELECT unnest(job_ids)), filter) o
            WHERE o.reason IS NULL);
        skipped := skipped || queuety.apply_action('skip', parent_ids);
    END LOOP;
    RETURN skipped;
END $$;

-- The timeout is for the locks that cannot be tried, such as a unique key that an open transaction has inserted. It is
-- well within the second after which PostgreSQL would abort that transaction for a deadlock with us.
CREATE OR REPLACE FUNCTION queuety.act_on_piece(action text, job_ids bigint[], filter jsonb) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
    busy CONSTANT bigint[] := queuety.lock_piece(action, job_ids);
    allowed bigint[];
    changed bigint[] := '{}';
    refused jsonb;
    descendants int := 0;
BEGIN
    PERFORM queuety.apply_replacements();
    SELECT array_agg(o.id ORDER BY o.id) FILTER (WHERE o.reason IS NULL),
        coalesce(jsonb_object_agg(o.id, coalesce(o.reason, 'it is unique, and its twin has not finished')), '{}')
    INTO allowed, refused
    FROM queuety.obstacles_in_bulk(action, ARRAY(SELECT unnest(job_ids) EXCEPT SELECT unnest(busy)), filter) o;
    IF allowed IS NOT NULL THEN
        IF action IN ('cancel', 'discard') THEN
            descendants := cardinality(queuety.all_descendants(allowed, action = 'discard', NULL));
        END IF;
        changed := queuety.apply_action(action, allowed);
        IF action = 'skip' THEN
            changed := changed || queuety.skip_children(
                changed, ARRAY(SELECT jsonb_object_keys(refused - changed::text[])::bigint), filter);
        END IF;
        refused := refused - changed::text[];
    END IF;
    -- Claims have skipped these while we held their locks.
    PERFORM queuety.announce_jobs(ARRAY(SELECT jsonb_object_keys(refused)::bigint));
    RETURN jsonb_build_object('changed', changed, 'refused', refused, 'busy', busy, 'descendants', descendants);
END $$;

-- Acts on the first of these jobs, as many as make a piece. `filter` is the one that selected them, or NULL if a
-- person has named them. Returns {"reached", "changed", "refused", "busy", "descendants"}: how many of the ids it
-- has dealt with, what became of those, and how many more jobs it has cancelled. "refused" maps an id to the reason.
CREATE OR REPLACE FUNCTION queuety.act_on_jobs(action text, job_ids bigint[], filter jsonb = NULL) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    size int := queuety.piece_size(action, job_ids);
BEGIN
    LOOP
        BEGIN
            RETURN queuety.act_on_piece(action, job_ids[:size], filter) || jsonb_build_object('reached', size);
        EXCEPTION WHEN lock_not_available THEN  -- the piece is undone, and its locks are free again
            EXIT WHEN size <= 1;
            size := greatest(size / 4, 1);
        END;
    END LOOP;
    RETURN jsonb_build_object(
        'reached', 1, 'changed', '[]'::jsonb, 'refused', '{}'::jsonb, 'busy', job_ids[:1], 'descendants', 0);
END $$;
