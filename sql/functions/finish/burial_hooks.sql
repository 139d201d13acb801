-- A burial enqueues the job's `failed` and `catch` handlers as jobs in the same transaction, so no
-- crash can come between the burial and the call.

CREATE OR REPLACE FUNCTION queuety.enqueue_hooks() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    hook record;
    job queuety.job;
BEGIN
    -- For a job that ends alone, this costs far less than setting up the query below.
    PERFORM FROM finished f WHERE f.status = 'buried';
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    FOR hook IN
        SELECT f.id, f.queue, f.priority, named.handler, jsonb_build_object(
            'job_id', f.id, 'handler', f.handler, 'payload', f.payload, 'error', f.last_error) AS payload
        FROM finished f, unnest(ARRAY[
            (SELECT h.settings ->> 'failed' FROM queuety.handler h WHERE h.name = f.handler),
            f.options ->> 'catch']) AS named (handler)
        WHERE f.status = 'buried' AND named.handler IS NOT NULL
    LOOP
        -- An error here would undo the burial, so the payload's size and depth are not checked.
        job := queuety.draft_job(hook.handler,
            jsonb_build_object('queue', hook.queue, 'priority', hook.priority), clock_timestamp());
        PERFORM queuety.skip_ids_in_use();
        job.id := nextval('queuety.job_id');
        job.payload := hook.payload;
        job.payload_bytes := octet_length(hook.payload::text);
        job.options := coalesce(job.options, '{}') || jsonb_build_object('hook_for', hook.id, 'cost_units', 0);
        INSERT INTO queuety.job VALUES (job.*);
        IF job.options ? 'expires_at' THEN  -- by a setting of the hook's own handler
            PERFORM queuety.watch_deadline(job);
        END IF;
        PERFORM queuety.announce(job.queue);
    END LOOP;
    RETURN NULL;
END $$;

IF installed_version < 1 THEN
    CREATE TRIGGER enqueue_hooks AFTER INSERT ON queuety.history
    REFERENCING NEW TABLE AS finished FOR EACH STATEMENT EXECUTE FUNCTION queuety.enqueue_hooks();
END IF;

-- Finds the hooks that this transaction has just enqueued. They go to the worker that reported the
-- failures, on top of the jobs that it asked for, because only it has the original exceptions.
CREATE OR REPLACE FUNCTION queuety.pick_hooks(round queuety.claim_round, buried bigint[], after_id bigint)
RETURNS queuety.lane_entry[]
LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT (j.available_at, j.id, j.ctid, j.payload_bytes)::queuety.lane_entry FROM queuety.job j
        WHERE j.id > after_id AND (j.options -> 'hook_for')::bigint = ANY (buried)
            AND j.lane = ANY (round.plain_lanes) AND NOT queuety.is_paused(j.queue)
            AND NOT queuety.is_past_deadline(j.options)
            AND j.id NOT IN (SELECT p.id FROM unnest(round.picked) p)
        ORDER BY j.id);
END $$;
