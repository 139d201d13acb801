-- Applying an action to one job, or to many in pieces.
--
-- For a filter, a client first collects the ids with select_jobs, so that a person can be told how many there
-- are. It then gives exactly those to act_on_jobs, and commits after each call.

-- The caller has locked the jobs, and has found no obstacle. Returns those that the action has changed.
CREATE OR REPLACE FUNCTION queuety.apply_action(action text, job_ids bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
BEGIN
    IF action = 'retry' THEN  -- it keeps its own record, and a twin may yet stop it
        PERFORM queuety.retry_each(job_ids);
        RETURN ARRAY(SELECT j.id FROM queuety.job j WHERE j.id = ANY (job_ids));
    END IF;
    CASE action
        WHEN 'cancel' THEN PERFORM queuety.cancel_with_descendants(job_ids);
        WHEN 'run_now' THEN PERFORM queuety.make_due(job_ids);
        WHEN 'skip' THEN PERFORM queuety.skip_locked(job_ids);
        WHEN 'discard' THEN PERFORM queuety.discard_locked(job_ids);
    END CASE;
    PERFORM queuety.record_action(action, job_ids);
    RETURN job_ids;
END $$;

-- Claims skip a job while it is locked. If it turns out that nothing is done to it, nothing else wakes them.
CREATE OR REPLACE FUNCTION queuety.announce_unlocking(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.announce(held.queue)
    FROM (SELECT DISTINCT j.queue FROM queuety.job j WHERE j.id = ANY (job_ids) AND j.claim IS NULL) held;
END $$;

-- Returns why the action does not apply, or NULL if it is done.
CREATE OR REPLACE FUNCTION queuety.act_on_job(action text, job_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    reason text;
BEGIN
    IF NOT queuety.lock_if_status(job_id, queuety.statuses_for(action)) THEN
        RETURN 'its status does not allow it';
    END IF;
    SELECT o.reason INTO reason FROM queuety.obstacles_to(action, ARRAY[job_id], queuety.statuses_for(action)) o;
    IF reason IS NULL THEN
        PERFORM queuety.apply_action(action, ARRAY[job_id]);
    ELSE
        PERFORM queuety.announce_unlocking(ARRAY[job_id]);
    END IF;
    RETURN reason;
END $$;

-- The statuses that both the action and the filter allow.
CREATE OR REPLACE FUNCTION queuety.statuses_to_act_on(action text, filter jsonb) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    allowed CONSTANT text[] := queuety.statuses_for(action);
    wanted CONSTANT text := filter ->> 'status';
BEGIN
    PERFORM queuety.refuse(CASE
        WHEN allowed IS NULL
            THEN format('action must be retry, cancel, run_now, skip or discard, got %L', left(action, 60))
        WHEN wanted <> ALL (allowed) THEN format('%s applies only to %s jobs, and the filter asks for %s ones',
            replace(action, '_', ' '), array_to_string(allowed, ' and '), left(wanted, 60)) END);
    RETURN CASE WHEN wanted IS NULL THEN allowed ELSE ARRAY[wanted] END;
END $$;

-- As obstacles_to. Whoever retries by a filter does not mean the jobs of a batch that has been cancelled.
CREATE OR REPLACE FUNCTION queuety.obstacles_in_bulk(action text, job_ids bigint[], filter jsonb)
RETURNS TABLE (id bigint, reason text)
LANGUAGE plpgsql AS $$
DECLARE
    statuses CONSTANT text[] := queuety.statuses_to_act_on(action, filter);
BEGIN
    RETURN QUERY
    SELECT o.id, coalesce(o.reason, CASE WHEN action = 'retry' AND filter IS NOT NULL
        AND queuety.is_buried_in_cancelled_batch(o.id) THEN 'its batch was cancelled' END)
    FROM queuety.obstacles_to(action, job_ids, statuses) o;
END $$;

-- A piece of the jobs that match, newest first. Returns {"ids", "left_out", "next", "searched"}, where "left_out"
-- counts those that the action does not apply to, by reason. The last two are as from find_jobs.
CREATE OR REPLACE FUNCTION queuety.select_jobs(action text, filter jsonb, before_id bigint = NULL) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    statuses CONSTANT text[] := queuety.statuses_to_act_on(action, filter);
    matched CONSTANT record := queuety.match_jobs(filter || jsonb_build_object('status', statuses), before_id, 20000);
BEGIN
    RETURN (
        WITH judged AS MATERIALIZED (SELECT * FROM queuety.obstacles_in_bulk(action, matched.ids, filter))
        SELECT jsonb_build_object(
            'ids', ARRAY(SELECT j.id FROM judged j WHERE j.reason IS NULL ORDER BY j.id DESC),
            'left_out', (
                SELECT coalesce(jsonb_object_agg(c.reason, c.count), '{}')
                FROM (SELECT j.reason, count(*) FROM judged j WHERE j.reason IS NOT NULL GROUP BY j.reason) c),
            'next', matched.next_before, 'searched', matched.searched));
END $$;

-- Locks the first of these jobs, up to 1,000 or 32 MiB of payloads, and returns how far it got. `busy_ids` are
-- those among them that another transaction has locked, or has just moved.
CREATE OR REPLACE FUNCTION queuety.lock_piece(job_ids bigint[], OUT reached int, OUT busy_ids bigint[])
LANGUAGE plpgsql AS $$
BEGIN
    SELECT count(*) INTO reached FROM (
        SELECT sum(coalesce(
            (SELECT j.payload_bytes FROM queuety.job j WHERE j.id = named.id),
            -- To measure a compressed payload we would have to read it, so we suppose that it has shrunk a lot.
            (SELECT pg_column_size(h.payload) * CASE WHEN pg_column_compression(h.payload) IS NULL THEN 1 ELSE 20 END
             FROM queuety.history h WHERE h.id = named.id), 0)
        ) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
        FROM unnest(job_ids[:1000]) AS named (id)) piece
    WHERE coalesce(piece.bytes_before, 0) < 32 * 1024 * 1024;
    busy_ids := ARRAY(
        SELECT named.id FROM unnest(job_ids[:reached]) AS named (id) WHERE CASE
            WHEN EXISTS (SELECT FROM queuety.job j WHERE j.id = named.id)
                THEN NOT EXISTS (SELECT FROM queuety.job j WHERE j.id = named.id FOR UPDATE SKIP LOCKED)
            WHEN EXISTS (SELECT FROM queuety.history h WHERE h.id = named.id)
                THEN NOT EXISTS (SELECT FROM queuety.history h WHERE h.id = named.id FOR UPDATE SKIP LOCKED) END);
    PERFORM queuety.apply_replacements();
END $$;

-- Acts on the first of these jobs, as many as fit in one short transaction. `filter` is the one that selected
-- them, or NULL if a person has named them. Returns {"reached", "changed", "refused", "busy"}: how many of the
-- ids it has dealt with, and what became of those. "refused" maps an id to the reason.
--
-- It waits for no job's lock while it holds others. With waits_for_first it waits for that one, before it has any.
CREATE OR REPLACE FUNCTION queuety.act_on_jobs(
    action text, job_ids bigint[], filter jsonb = NULL, waits_for_first boolean = false
) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    piece record;
    remaining bigint[];
    allowed bigint[];
    changed bigint[] := '{}';
    refused jsonb;
BEGIN
    PERFORM queuety.lock_any_job(job_ids[1]) WHERE waits_for_first;
    piece := queuety.lock_piece(job_ids);
    remaining := ARRAY(SELECT unnest(job_ids[:piece.reached]) EXCEPT SELECT unnest(piece.busy_ids));
    LOOP
        SELECT array_agg(o.id ORDER BY o.id) FILTER (WHERE o.reason IS NULL),
            coalesce(jsonb_object_agg(o.id, coalesce(o.reason, 'it is unique, and its twin has not finished')), '{}')
        INTO allowed, refused FROM queuety.obstacles_in_bulk(action, remaining, filter) o;
        EXIT WHEN allowed IS NULL;
        changed := changed || queuety.apply_action(action, allowed);
        remaining := ARRAY(SELECT unnest(remaining) EXCEPT SELECT unnest(changed));
        -- Once a parent is skipped, its child can be.
        EXIT WHEN action <> 'skip';
    END LOOP;
    PERFORM queuety.announce_unlocking(remaining);
    RETURN jsonb_build_object('reached', piece.reached, 'changed', changed, 'busy', piece.busy_ids,
        'refused', (SELECT coalesce(jsonb_object_agg(id, refused -> id::text), '{}') FROM unnest(remaining) id));
END $$;
