-- What operators see of order keys' lines. It must be right while no worker runs, so it reads the changes
-- that have yet to be applied as well, and passes over the entries of jobs that have ended.

CREATE OR REPLACE FUNCTION queuety.is_in_line(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
BEGIN
    RETURN EXISTS (SELECT FROM queuety.job j WHERE j.id = job_id)
        OR EXISTS (SELECT FROM queuety.held_line h WHERE h.job_id = job_id);
END $$;

-- The first of a line's jobs that have an entry. One that was buried and retried before any worker had applied
-- its leave still has its old entry, and is passed over.
CREATE OR REPLACE FUNCTION queuety.first_placed(order_key text) RETURNS queuety.line_entry
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT front.e FROM (
            SELECT e FROM queuety.line_entry e WHERE e.key = order_key AND e.job_id + 0 IS NOT NULL
            ORDER BY e.position, e.rank LIMIT 1000) front
        WHERE queuety.is_in_line((front.e).job_id) AND (
            SELECT true FROM queuety.line_change c WHERE c.ahead_of IS NOT NULL AND c.job_ids[1] = (front.e).job_id
            LIMIT 1) IS NULL
        LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION queuety.first_in_line(order_key text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((queuety.first_placed(order_key)).job_id, (
        SELECT job.id
        FROM unnest('{join, backlog}'::text[]) wanted,
            LATERAL (SELECT * FROM queuety.line_change c WHERE c.kind = wanted ORDER BY c.number LIMIT 5000) c,
            unnest(c.job_ids, c.keys) job (id, key)
        WHERE order_key = ANY (c.keys) AND job.key = order_key AND queuety.is_in_line(job.id)
        ORDER BY c.number, job.id LIMIT 1));
END $$;

-- The nearest job ahead of this one in its line, or NULL if it is the first.
CREATE OR REPLACE FUNCTION queuety.job_in_front(own_id bigint, order_key text) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
DECLARE
    retry CONSTANT queuety.line_change := (
        SELECT c FROM queuety.line_change c WHERE c.ahead_of IS NOT NULL AND c.job_ids[1] = own_id LIMIT 1);
    own_number CONSTANT bigint := coalesce(retry.number, own_id);
    follower_id bigint;
    own queuety.line_entry;
    front_id bigint;
BEGIN
    IF retry.number IS NULL THEN
        SELECT * INTO own FROM queuety.line_entry e WHERE e.job_id = own_id;
    ELSE
        follower_id := coalesce((queuety.first_awaiting(retry)).job_id, retry.ahead_of[1]);
        IF follower_id IS NOT NULL THEN
            RETURN nullif(queuety.job_in_front(follower_id, order_key), own_id);
        END IF;
    END IF;

    IF own.job_id IS NULL THEN
        SELECT job.id INTO front_id
        FROM unnest('{join, backlog}'::text[]) wanted, LATERAL (
            SELECT * FROM queuety.line_change c WHERE c.kind = wanted AND c.number < own_number
            ORDER BY c.number DESC LIMIT 5000) c, unnest(c.job_ids, c.keys) job (id, key)
        WHERE order_key = ANY (c.keys) AND job.key = order_key AND job.id < own_number AND queuety.is_in_line(job.id)
        ORDER BY c.number DESC, job.id DESC LIMIT 1;
    END IF;
    RETURN coalesce(front_id, (
        SELECT ahead.job_id FROM (
            SELECT e.job_id FROM queuety.line_entry e
            WHERE e.key = order_key AND e.job_id <> own_id
                AND (e.position, e.rank) < (coalesce(own.position, 9223372036854775807), coalesce(own.rank, 0))
            ORDER BY e.position DESC, e.rank DESC LIMIT 1000) ahead
        WHERE queuety.is_in_line(ahead.job_id) LIMIT 1));
END $$;

-- Why a pending job waits for its line, if it does.
CREATE OR REPLACE FUNCTION queuety.line_in_words(job_id bigint, order_key text) RETURNS text[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    front_id CONSTANT bigint := queuety.job_in_front(job_id, order_key);
    first_id CONSTANT bigint := CASE WHEN front_id IS NOT NULL THEN queuety.first_in_line(order_key) END;
BEGIN
    RETURN ARRAY[CASE WHEN front_id IS NOT NULL
        THEN format('behind job %s in the line of order key %s', front_id, order_key) END, (
        SELECT CASE WHEN v.status = 'buried'
                THEN format('job %s is buried, and holds that line until it is retried, skipped or discarded', v.id)
            WHEN queuety.is_shown_suspended(v.id)
                THEN format('job %s is first in that line, and keeps that place while one of its steps waits', v.id)
            ELSE format('job %s is first in that line, and is %s', v.id, v.status) END
        FROM queuety.jobs v WHERE v.id = first_id LIMIT 1)];
END $$;

-- The jobs that the next exchanges will make ready, as far as the first 2,000 changed jobs show. Without
-- them, a queue that has no worker would seem to have nothing due.
CREATE OR REPLACE FUNCTION queuety.unreleased_jobs()
RETURNS TABLE (id bigint, queue text, handler text, available_at timestamptz, options jsonb, has_more boolean)
LANGUAGE sql STABLE AS $$
    WITH changed AS MATERIALIZED (
        SELECT c.number, job.id, job.key IS NOT NULL AS is_joining,
            coalesce(job.key, (SELECT e.key FROM queuety.line_entry e WHERE e.job_id = job.id LIMIT 1)) AS key
        FROM (SELECT * FROM queuety.line_change c ORDER BY c.kind, c.number LIMIT 2000) c,
            unnest(c.job_ids, c.keys) job (id, key)
        LIMIT 2000
    ), line AS MATERIALIZED (
        SELECT queuety.first_placed(c.key) AS placed, (array_agg(c.id ORDER BY c.number, c.id)
            FILTER (WHERE c.is_joining AND queuety.is_in_line(c.id)))[1] AS joining_id
        FROM changed c GROUP BY c.key
    )
    SELECT first.*, (SELECT count(*) = 2000 FROM changed) FROM line l, LATERAL (
        SELECT j.id, j.queue, j.handler, j.available_at, j.options FROM queuety.job j
        WHERE j.id = coalesce((l.placed).job_id, l.joining_id) AND j.waiting_for = 1 OFFSET 0) first
    WHERE (l.placed).is_released IS NOT true
$$;

CREATE OR REPLACE FUNCTION queuety.unreleased_firsts()
RETURNS TABLE (queue text, handler text, available_at timestamptz, has_more boolean)
LANGUAGE sql STABLE AS $$
    SELECT u.queue, u.handler, u.available_at, u.has_more FROM queuety.unreleased_jobs() u
$$;

-- Their ids, as the keys of an object, in which a lookup is quick. It is NULL if there are none.
CREATE OR REPLACE FUNCTION queuety.unreleased_ids() RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT jsonb_object_agg(u.id, true) FROM queuety.unreleased_jobs() u
$$;

-- For each of these queues whose buried jobs hold lines: how many, and the first few.
CREATE OR REPLACE FUNCTION queuety.held_lines(queues text[]) RETURNS jsonb[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT jsonb_build_object('queue', named.queue, 'lines', count(*), 'has_more', count(*) = bound.most,
            'first', jsonb_agg(jsonb_build_object('job_id', held.job_id, 'order_key', held.key) ORDER BY held.job_id)
                FILTER (WHERE held.position <= 5))
        FROM unnest(queues) AS named (queue), (SELECT 100 + 10000 / greatest(cardinality(queues), 1)) bound (most),
            LATERAL (
                SELECT h.job_id, h.key, row_number() OVER (ORDER BY h.job_id) AS position FROM queuety.held_line h
                WHERE h.queue = named.queue COLLATE "C" ORDER BY h.job_id LIMIT bound.most) held
        GROUP BY named.queue, bound.most ORDER BY named.queue)
$$;
