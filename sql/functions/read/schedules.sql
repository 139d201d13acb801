-- How schedules are doing: their next ticks, their last jobs, and what is wrong with them.

-- It has no row once retention has deleted the job. "at" is when the job ended, or else when it was made.
CREATE OR REPLACE FUNCTION queuety.job_outcome(job_id bigint)
RETURNS TABLE (id bigint, status text, error text, at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT h.id, h.status, CASE WHEN h.status <> 'completed' THEN left(h.last_error, 200) END, h.finished_at
    FROM queuety.history h WHERE h.id = job_id
    UNION ALL
    SELECT j.id, CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END, left(j.last_error, 200), j.created_at
    FROM queuety.job j WHERE j.id = job_id
    LIMIT 1
$$;

-- Workers look at schedules every 5 s, so a tick that has waited much longer shows that none does.
CREATE OR REPLACE FUNCTION queuety.is_overdue(next_at timestamptz, created_at timestamptz, last_error text)
RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT last_error IS NULL AND coalesce(next_at, created_at) < statement_timestamp() - interval '30 s'
$$;

-- The kinds of each schedule's problems, the gravest first. A paused schedule is not expected to get jobs done.
-- It takes a few index lookups for each name.
CREATE OR REPLACE FUNCTION queuety.schedule_problems(names text[])
RETURNS TABLE (name text, queue text, kinds text[])
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    WITH named AS MATERIALIZED (
        SELECT s.name, s.is_declared, s.last_error, s.skipped_ticks, s.last_job_id, s.ended_job_id,
            s.paused_at IS NULL AS is_active, queuety.is_overdue(s.next_at, s.created_at, s.last_error) AS is_overdue,
            s.bare_job ->> 'handler' AS handler, coalesce(s.bare_job ->> 'queue',
                (SELECT h.queue FROM queuety.handler h WHERE h.name = s.bare_job ->> 'handler'),
                s.bare_job #>> '{defaults, queue}', 'default') AS queue
        FROM queuety.schedule s WHERE s.name = ANY (names)
    ), unserved AS (
        SELECT * FROM (SELECT DISTINCT n.queue, n.handler FROM named n OFFSET 0) route
        WHERE NOT queuety.is_served(route.queue, route.handler)
    )
    SELECT n.name, n.queue, array_remove(ARRAY[
        CASE WHEN n.last_error IS NOT NULL THEN 'stopped' END,
        CASE WHEN n.is_active AND n.is_overdue THEN 'overdue' END,
        CASE WHEN n.is_active AND (n.queue, n.handler) IN (TABLE unserved) THEN 'unserved' END,
        CASE WHEN n.is_active AND n.queue IN (SELECT p.queue FROM queuety.paused_queue p) THEN 'queue_paused' END,
        CASE WHEN n.is_active AND n.skipped_ticks > 0 AND last.status IN ('pending', 'processing') THEN 'skipping' END,
        CASE WHEN n.is_active AND (last.status = 'buried' OR last.status IN ('pending', 'processing') AND (
            last.error IS NOT NULL OR (SELECT o.status FROM queuety.job_outcome(n.ended_job_id) o) = 'buried'))
            THEN 'failing' END,
        CASE WHEN n.is_declared AND (
            SELECT true FROM queuety.declaration d
            WHERE d.kind = 'schedule' AND d.name = n.name
                AND d.publisher_id + 0 = ANY ((SELECT queuety.current_publishers())::bigint[])
            LIMIT 1) IS NULL THEN 'undeclared' END
    ], NULL)
    FROM named n LEFT JOIN LATERAL queuety.job_outcome(n.last_job_id) last ON true
$$;

-- The schedules with these names, in that order, as an array of objects. "last_job" is the newest job, and
-- "last_outcome" the newest that has ended. "problems" is [{"kind", "message", "job_id"}].
CREATE OR REPLACE FUNCTION queuety.describe_schedules(names text[], with_payloads boolean = false) RETURNS jsonb
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
    SELECT coalesce(jsonb_agg(jsonb_build_object(
        'name', s.name, 'job', CASE WHEN with_payloads THEN s.job ELSE s.bare_job END, 'cron', s.cron,
        'every', extract(epoch FROM s.every), 'timezone', s.timezone, 'overlap', s.overlap,
        'created_at', s.created_at, 'next_at', CASE WHEN s.paused_at IS NULL THEN s.next_at END,
        'last_tick_at', s.last_tick_at, 'last_job_id', s.last_job_id, 'last_error', s.last_error,
        'is_declared', s.is_declared, 'is_undeclared', 'undeclared' = ANY (found.kinds),
        'is_paused', s.paused_at IS NOT NULL, 'paused_at', s.paused_at, 'last_job', last.job,
        'last_outcome', CASE WHEN last.job ->> 'status' IN ('pending', 'processing') THEN ended.job ELSE last.job END,
        'problems', ARRAY(
            SELECT jsonb_build_object('kind', kind, 'job_id', culprit.id, 'message', CASE kind
                WHEN 'stopped' THEN format('it has stopped: %s', s.last_error)
                WHEN 'overdue' THEN 'it is overdue: no worker is running, or an open transaction has locked it'
                WHEN 'unserved' THEN format('no live worker runs %s on %s', s.bare_job ->> 'handler', found.queue)
                WHEN 'queue_paused' THEN format('its queue %s is paused', found.queue)
                WHEN 'skipping' THEN format('it has skipped %s, because job %s has not finished',
                    CASE s.skipped_ticks WHEN 1 THEN 'a tick' ELSE s.skipped_ticks || ' ticks' END, culprit.id)
                WHEN 'failing' THEN format('job %s %s%s', culprit.id,
                    CASE failed.job ->> 'status' WHEN 'buried' THEN 'is buried' ELSE 'has failed an attempt' END,
                    ': ' || (failed.job ->> 'error'))
                ELSE 'it came from code, and no live worker declares it any more' END)
            FROM unnest(found.kinds) kind, LATERAL (
                SELECT CASE kind WHEN 'skipping' THEN s.last_job_id WHEN 'failing' THEN (failed.job -> 'id')::bigint END
            ) culprit (id))
    ) ORDER BY listed.position), '[]')
    FROM unnest(names) WITH ORDINALITY AS listed (name, position)
        FULL JOIN queuety.schedule_problems(names) found USING (name),  -- a full join cannot be a nested loop
        LATERAL (SELECT * FROM queuety.schedule s WHERE s.name = found.name OFFSET 0) s
        LEFT JOIN LATERAL (SELECT to_jsonb(o) FROM queuety.job_outcome(s.last_job_id) o) last (job) ON true
        LEFT JOIN LATERAL (
            SELECT to_jsonb(o) FROM queuety.job_outcome(s.ended_job_id) o
            WHERE o.status NOT IN ('pending', 'processing')) ended (job) ON true,  -- as it is again after a retry
        LATERAL (
            SELECT CASE WHEN last.job ->> 'status' = 'buried' OR last.job ->> 'error' IS NOT NULL
                THEN last.job ELSE ended.job END) failed (job)
$$;

CREATE OR REPLACE FUNCTION queuety.list_schedules() RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT queuety.describe_schedules(ARRAY(SELECT s.name FROM queuety.schedule s ORDER BY s.name), true)
$$;

-- A page of the schedules whose name or handler contains `search`, by name. `show` is NULL for all of them,
-- 'paused' or 'problems'. Returns {"schedules", "next", "examined"}, where "next" is the `after_name` of the next page.
-- One call examines 5,000 schedules for problems, so a page may be short and still have a next.
CREATE OR REPLACE FUNCTION queuety.dashboard_schedules(search text, show text, after_name text, most int)
RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    piece CONSTANT int := CASE show WHEN 'problems' THEN 5000 ELSE most END;
    part CONSTANT text := lower(coalesce(search, ''));
    -- A job links to its schedule by a search, so that very name leads the first page.
    exact CONSTANT text[] := ARRAY(SELECT s.name FROM queuety.schedule s WHERE s.name = search AND show IS NULL);
    candidates CONSTANT text[] := ARRAY(
        SELECT s.name FROM queuety.schedule s
        WHERE s.name > coalesce(after_name, '') AND s.name <> ALL (exact)
            AND (s.paused_at IS NOT NULL OR show IS DISTINCT FROM 'paused')
            AND (strpos(lower(s.name), part) > 0 OR strpos(lower(s.bare_job ->> 'handler'), part) > 0)
        ORDER BY s.name LIMIT piece + 1);
    names text[] := candidates[:piece];
BEGIN
    IF show = 'problems' THEN
        names := ARRAY(SELECT p.name FROM queuety.schedule_problems(names) p WHERE p.kinds <> '{}' ORDER BY p.name);
    END IF;
    RETURN jsonb_build_object(
        'schedules', queuety.describe_schedules(CASE WHEN after_name IS NULL THEN exact END || names[:most]),
        'examined', least(cardinality(candidates), piece),
        'next', CASE WHEN cardinality(names) > most THEN names[most]
            WHEN cardinality(candidates) > piece THEN candidates[piece] END);
END $$;

-- For the overview: up to `most` schedules with problems, and then up to `most` of the others, soonest first.
-- It examines 2,000 for problems: those whose own row shows one, and then those that made the newest jobs.
CREATE OR REPLACE FUNCTION queuety.dashboard_notable_schedules(most int) RETURNS jsonb
LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    troubled CONSTANT text[] := ARRAY(
        SELECT p.name FROM queuety.schedule_problems(ARRAY(
            SELECT s.name FROM queuety.schedule s
            ORDER BY s.last_error IS NULL, s.paused_at IS NOT NULL,
                s.skipped_ticks > 0 OR queuety.is_overdue(s.next_at, s.created_at, s.last_error) DESC,
                s.last_job_id DESC NULLS LAST
            LIMIT 2000)) p
        WHERE p.kinds <> '{}' ORDER BY p.kinds[1] <> 'stopped', p.name LIMIT most);
BEGIN
    RETURN queuety.describe_schedules(troubled || ARRAY(
        SELECT s.name FROM queuety.schedule s WHERE s.name <> ALL (troubled)
        ORDER BY s.paused_at IS NOT NULL, s.next_at NULLS FIRST, s.name LIMIT most));
END $$;
