-- Retrying buried jobs.

-- Makes a buried job pending for one more attempt, and returns its id. Returns NULL if the job is not
-- buried. If it is unique and has an unfinished twin, it stays buried and the twin's id is returned.
--
-- The caller must take the job off the count of buried jobs in the batch that it returns, and reopen its
-- fatal runs if it has steps.
CREATE OR REPLACE FUNCTION queuety.make_pending(
    job_id bigint, OUT pending_id bigint, OUT batch_id bigint, OUT has_steps boolean
)
LANGUAGE plpgsql AS $$
DECLARE
    old queuety.history;
    job queuety.job;
BEGIN
    SELECT * INTO old FROM queuety.history h WHERE h.id = job_id FOR UPDATE;
    IF old.status IS DISTINCT FROM 'buried' THEN
        RETURN;
    END IF;

    job := queuety.draft_job(
        old.handler, jsonb_build_object('queue', old.queue, 'priority', old.priority), clock_timestamp());
    job.id := old.id;
    job.unique_key := old.unique_key;
    IF job.unique_key IS NOT NULL THEN
        pending_id := (queuety.take_unique_key(job, false)).id;
        IF pending_id IS NOT NULL THEN
            RETURN;
        END IF;
    END IF;
    job.options := (queuety.without_deadline(old.options) - 'waits') || '{"retried": true}';
    job.lane := queuety.lane_of(old.handler, old.options);
    job.payload := old.payload;
    job.payload_bytes := octet_length(old.payload::text);
    job.created_at := old.created_at;
    job.started_at := old.started_at;
    job.attempts := old.attempts;
    job.max_attempts := old.max_attempts;
    job.last_error := old.last_error;
    job.batch_id := old.batch_id;
    -- A job that was buried for crashing its process is run apart from others again.
    job.losses := coalesce(starts_with(old.last_error, 'WorkerLost'), false)::int;
    IF old.options ? 'order_key' THEN
        job.waiting_for := queuety.rejoin_line(job.id, old.options ->> 'order_key');
    END IF;

    DELETE FROM queuety.history h WHERE h.id = job_id;
    INSERT INTO queuety.job VALUES (job.*);
    PERFORM queuety.note_arrival(job);
    PERFORM queuety.announce(job.queue);
    PERFORM queuety.record_action('retry', ARRAY[job.id]);
    pending_id := job.id;
    batch_id := job.batch_id;
    has_steps := queuety.has_steps(job.options);
END $$;

-- The same, with its runs and the batch's count.
CREATE OR REPLACE FUNCTION queuety.revive(job_id bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    revived CONSTANT record := queuety.make_pending(job_id);
BEGIN
    IF revived.has_steps THEN
        PERFORM queuety.reopen_fatal_runs(job_id);
    END IF;
    PERFORM queuety.advance_batch(revived.batch_id, 0, -1, 0) WHERE revived.batch_id IS NOT NULL;
    RETURN revived.pending_id;
END $$;

CREATE OR REPLACE FUNCTION queuety.twin_message(job_id bigint, twin_id bigint) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format('job %s stays buried: it is unique, and its twin, job %s, has not finished; ', job_id, twin_id)
        || CASE WHEN (SELECT h.key FROM queuety.held_line h WHERE h.job_id = twin_message.job_id)
                = (SELECT j.options ->> 'order_key' FROM queuety.job j WHERE j.id = twin_id)
            THEN 'the twin waits in the line that it holds, so cancel the twin first, or discard this job'
            ELSE 'retry it afterwards, or cancel the twin' END
$$;

CREATE OR REPLACE FUNCTION queuety.retry(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    pending_id CONSTANT bigint := queuety.revive(id);
BEGIN
    IF pending_id <> id THEN
        RAISE EXCEPTION '%', queuety.twin_message(id, pending_id) USING ERRCODE = 'QP004';
    END IF;
    RETURN pending_id IS NOT NULL;
END $$;

-- Retries the jobs that it can, warns of the others, and returns how many it retried.
--
-- Each batch is updated once, at the end. An update for each job would have to pass all the versions of
-- the batch's row that this transaction had made before.
CREATE OR REPLACE FUNCTION queuety.retry_each(job_ids bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    job_id bigint;
    revived record;
    batch_ids bigint[];
    parent_ids bigint[] := '{}';
    retried bigint := 0;
BEGIN
    FOREACH job_id IN ARRAY job_ids LOOP
        revived := queuety.make_pending(job_id);
        IF revived.pending_id = job_id THEN
            retried := retried + 1;
            batch_ids[retried] := revived.batch_id;
            IF revived.has_steps THEN
                parent_ids := parent_ids || job_id;
            END IF;
        ELSIF revived.pending_id IS NOT NULL THEN
            RAISE WARNING '%', queuety.twin_message(job_id, revived.pending_id) USING ERRCODE = 'QP004';
        END IF;
    END LOOP;
    -- This comes afterwards, so that a listed child is retried in its turn, and is counted.
    FOREACH job_id IN ARRAY parent_ids LOOP
        PERFORM queuety.reopen_fatal_runs(job_id);
    END LOOP;
    -- Batches are locked in order of id, so that two of these calls cannot deadlock over them.
    PERFORM queuety.advance_batch(batch.id, 0, -batch.jobs::int, 0) FROM (
        SELECT id, count(*) AS jobs FROM unnest(batch_ids) id WHERE id IS NOT NULL GROUP BY id ORDER BY id) batch;
    RETURN retried;
END $$;

-- Whether a job is a member of a cancelled batch, or does the work of one as a child in its runs.
CREATE OR REPLACE FUNCTION queuety.is_in_cancelled_batch(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    batch_id bigint;
BEGIN
    FOR generation IN 1 .. 100 LOOP
        SELECT job.batch_id, (job.options -> 'parent_id')::bigint INTO batch_id, job_id FROM (
            SELECT j.batch_id, j.options FROM queuety.job j WHERE j.id = job_id
            UNION ALL
            SELECT h.batch_id, h.options FROM queuety.history h WHERE h.id = job_id
            LIMIT 1) job;
        EXIT WHEN batch_id IS NOT NULL OR job_id IS NULL;
    END LOOP;
    RETURN batch_id IS NOT NULL AND EXISTS (SELECT FROM queuety.batch b WHERE b.id = batch_id AND b.cancelled_at IS NOT NULL);
END $$;

-- As retry_each, for jobs that nobody has named one by one. It leaves out those of cancelled batches.
CREATE OR REPLACE FUNCTION queuety.retry_matching(job_ids bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT bigint[] := ARRAY(
        SELECT id FROM unnest(job_ids) id WHERE NOT queuety.is_in_cancelled_batch(id) ORDER BY id);
    left_out CONSTANT int := cardinality(job_ids) - cardinality(wanted);
BEGIN
    PERFORM queuety.warn(format('%s job(s) stay buried, because their batch was cancelled; '
        'to run one all the same, retry it by its id', left_out)) WHERE left_out > 0;
    RETURN queuety.retry_each(wanted);
END $$;

CREATE OR REPLACE FUNCTION queuety.retry_buried(queue text = NULL) RETURNS bigint
LANGUAGE sql AS $$
    SELECT queuety.retry_matching(ARRAY(
        SELECT h.id FROM queuety.history h
        WHERE h.status = 'buried' AND (retry_buried.queue IS NULL OR h.queue = retry_buried.queue)))
$$;

-- Retries as many matching jobs as fit in one short transaction. The caller passes the reply's "next"
-- as the next before_id, and so meets no job twice, even one that is buried again meanwhile.
CREATE OR REPLACE FUNCTION queuety.dashboard_retry_matching(
    queue_name text, handler_name text, wanted_error text, before_id bigint
) RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'matched', cardinality(m.ids), 'next', m.next_before,
        'retried', queuety.retry_matching(m.ids))
    FROM queuety.match_buried(queue_name, handler_name, wanted_error, before_id, 2000) m
$$;
