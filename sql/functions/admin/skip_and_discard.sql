-- Ending a pending or buried job without running it: `skip` completes it, and `discard` cancels it.

-- Moves these members from their batches' count of buried jobs to another. The arrays are parallel.
--
-- The trigger on history could only add to a count, and so must not see them as members. One change for both counts
-- never makes a batch look finished too early, and so can be left for later if a user's transaction holds the batch.
CREATE OR REPLACE FUNCTION queuety.recount_members(job_ids bigint[], batch_ids bigint[], new_status text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE queuety.history h SET batch_id = member.batch_id
    FROM unnest(job_ids, batch_ids) AS member (id, batch_id) WHERE h.id = member.id;
    PERFORM queuety.count_in_batches(ARRAY(
        SELECT (id, count(*) FILTER (WHERE new_status = 'completed'), -count(*),
            count(*) FILTER (WHERE new_status = 'cancelled'), 0, statement_timestamp())::queuety.batch_change
        FROM unnest(batch_ids) id GROUP BY id));
END $$;

-- Gives the buried jobs among these another status. The caller has locked them.
--
-- The rows are inserted anew, so that the triggers on history do what follows any job's end. Whoever has waited
-- for the lock of an old row then finds it gone, and cannot go on believing that the job is buried.
CREATE OR REPLACE FUNCTION queuety.end_buried(job_ids bigint[], new_status text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT h.id FROM queuety.history h WHERE h.id = ANY (job_ids) AND h.status || '' = 'buried');
    parent_ids bigint[];
    cancelled_ids bigint[];
    member_ids bigint[];
    batch_ids bigint[];
BEGIN
    IF ids = '{}' THEN
        RETURN;
    END IF;
    WITH old AS (
        DELETE FROM queuety.history h WHERE h.id = ANY (ids) RETURNING h.*
    ), new AS (
        -- Without its claim, no late report can give the job a result. It gets its batch back below.
        INSERT INTO queuety.history
        SELECT id, available_at, created_at, started_at, clock_timestamp(), NULL, NULL, NULL, priority, attempts,
            max_attempts, new_status, queue, handler, payload, options, unique_key, last_error, NULL, progress
        FROM old
    )
    SELECT array_agg((old.options -> 'parent_id')::bigint) FILTER (WHERE old.options ? 'parent_id'),
        array_agg(old.id) FILTER (WHERE new_status = 'cancelled' AND queuety.has_steps(old.options)),
        array_agg(old.id) FILTER (WHERE old.batch_id IS NOT NULL), array_agg(old.batch_id) FILTER (WHERE old.batch_id IS NOT NULL)
    INTO parent_ids, cancelled_ids, member_ids, batch_ids FROM old;
    PERFORM queuety.recount_members(member_ids, batch_ids, new_status) WHERE member_ids IS NOT NULL;
    PERFORM queuety.free_held_lines(ids);
    PERFORM queuety.wake_relatives(parent_ids, cancelled_ids);
END $$;

-- The caller has locked the jobs.
CREATE OR REPLACE FUNCTION queuety.skip_locked(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    pending_ids CONSTANT bigint[] := ARRAY(SELECT j.id FROM queuety.job j WHERE j.id = ANY (job_ids));
    row_ids CONSTANT tid[] := ARRAY(SELECT j.ctid FROM queuety.job j WHERE j.id = ANY (pending_ids));
BEGIN
    -- New edges are otherwise left to a worker, and an autoscaler starts none until the children are due. Ending the
    -- parents settles those that are 'waiting'; see flow/settling.sql, also for an edge from a job to itself.
    UPDATE queuety.dependency d SET state = 'waiting' WHERE d.ctid = ANY (ARRAY(
        SELECT fresh.ctid FROM queuety.dependency fresh
        WHERE fresh.parent_id = ANY (job_ids) AND fresh.state = 'new' AND fresh.child_id <> fresh.parent_id
        FOR UPDATE SKIP LOCKED));
    PERFORM queuety.free_reused_ids(pending_ids);
    PERFORM queuety.end_buried(job_ids, 'completed');
    IF pending_ids <> '{}' THEN
        PERFORM queuety.end_reservations(pending_ids);
        PERFORM queuety.archive(row_ids, array_fill('completed'::text, ARRAY[cardinality(row_ids)]));
    END IF;
END $$;

-- The caller has locked the jobs. Among their descendants only the children of a run can be buried. No worker
-- would come back for one of those, so this waits for its lock. If it is retried meanwhile, it is then cancelled.
CREATE OR REPLACE FUNCTION queuety.discard_locked(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    stepped_ids CONSTANT bigint[] := queuety.with_steps(job_ids);
    ids CONSTANT bigint[] := job_ids || ARRAY(
        SELECT h.id FROM queuety.history h
        WHERE h.id = ANY (queuety.all_descendants(stepped_ids, true, NULL)) AND h.status || '' = 'buried'
        ORDER BY h.id FOR UPDATE);
BEGIN
    PERFORM queuety.cancel_with_descendants(ids);
    PERFORM queuety.end_buried(ids, 'cancelled');
END $$;

CREATE OR REPLACE FUNCTION queuety.skip(id bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    reason CONSTANT text := queuety.act_on_job('skip', id);
BEGIN
    PERFORM queuety.refuse(format('job %s cannot be skipped: %s; skip or discard that first, or discard this job', id, reason))
    WHERE reason IN ('it waits for a parent', 'it waits for a child');
    RETURN reason IS NULL;
END $$;

CREATE OR REPLACE FUNCTION queuety.discard(id bigint) RETURNS boolean
LANGUAGE sql AS $$
    SELECT queuety.act_on_job('discard', id) IS NULL
$$;
