-- Retention deletes finished jobs and batches by age, but keeps the results that a job may still read.
--
-- Millions of old jobs may be kept, so two sweeps share the work. The first goes by age, and visits each
-- job once. The second goes round those that the first has passed, hurries while it finds some to delete,
-- and rests between rounds. Each visits at most `most` rows, and returns whether it should go on at once.

-- Retention cannot see a child until its dispatch commits, and a dispatch must not lock the parent. So
-- it takes a lock that nobody waits for, whose key says when its transaction began. That is one lock
-- however many children the transaction dispatches.
CREATE OR REPLACE FUNCTION queuety.hold_back_retention() RETURNS boolean
LANGUAGE sql AS $$
    SELECT pg_try_advisory_xact_lock_shared((1903519098::bigint << 32) + floor(extract(epoch FROM now()))::bigint)
$$;

-- The transactions that hold such a lock. A prepared one has no process.
CREATE OR REPLACE FUNCTION queuety.retention_holders() RETURNS TABLE (pid int, began_at timestamptz)
LANGUAGE sql AS $$
    SELECT l.pid, to_timestamp(l.objid::bigint) FROM pg_locks l
    WHERE l.locktype = 'advisory' AND l.classid = 1903519098 AND l.objsubid = 1
        AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database())
$$;

-- What finished before this time is old. Time stands still from such a dispatch until its transaction
-- ends, so a parent that was there, and not old when that began, stays. Call this first: a transaction
-- whose lock is gone has ended, and later statements see its children.
CREATE OR REPLACE FUNCTION queuety.retention_cutoff(retention interval) RETURNS timestamptz
LANGUAGE sql AS $$
    SELECT least(now(), min(h.began_at)) - retention FROM queuety.retention_holders() h
$$;

-- Whether any of these jobs is unfinished, could be retried, or has a handler that is still running
-- after its transaction. One statement has one snapshot, so a job that is moving is found somewhere.
--
-- Nothing records when a handler returns that has committed its result, so a completed job counts until
-- it is old itself. That is for a day at most. Otherwise every parent would be passed as it grows old, a
-- moment before its child, and would have to be visited twice.
CREATE OR REPLACE FUNCTION queuety.any_may_run(job_ids bigint[], cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    lately CONSTANT timestamptz := greatest(cutoff, now() - interval '1 day');
BEGIN
    RETURN EXISTS (
        SELECT FROM unnest(job_ids) AS named (id) WHERE coalesce(
            (SELECT true FROM queuety.job j WHERE j.id = named.id),
            (SELECT nullif(h.status = 'buried' OR (h.status = 'completed' AND h.finished_at >= lately), false)
             FROM queuety.history h WHERE h.id = named.id),
            (SELECT m.awaited_from IS NOT NULL FROM queuety.missing_result m WHERE m.job_id = named.id LIMIT 1)));
END $$;

-- A batch keeps its members until it is old itself, its callbacks have ended, and no retry of a buried
-- member could still bring on `then`. It is stable, so that all its statements have one snapshot.
CREATE OR REPLACE FUNCTION queuety.keeps_members(batch_id bigint, cutoff timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
DECLARE
    batch queuety.batch;
BEGIN
    SELECT * INTO batch FROM queuety.batch b WHERE b.id = batch_id;
    IF NOT FOUND OR batch.finished_at IS NULL OR batch.finished_at >= cutoff THEN
        RETURN FOUND;
    ELSIF queuety.any_may_run(
        ARRAY(SELECT c.job_id FROM queuety.batch_callback c WHERE c.batch_id = batch.id), cutoff)
    THEN
        RETURN true;
    ELSIF batch.buried = 0 OR batch.cancelled > 0 OR batch.cancelled_at IS NOT NULL OR NOT batch.callbacks ? 'then' THEN
        RETURN false;
    END IF;
    -- Its buried members may have been purged.
    RETURN EXISTS (
        SELECT FROM unnest(queuety.buried_queues()) AS named (name), LATERAL (
            SELECT FROM queuety.history h
            -- Written as a range, or the planner might walk all the members by the primary key.
            WHERE h.status = 'buried' AND h.batch_id = batch.id
                AND (h.queue, h.id) BETWEEN (name, batch.first_job_id) AND (name, batch.last_job_id)
                AND h.queue BETWEEN name AND name
            ORDER BY h.queue, h.id LIMIT 1) member);
END $$;

-- Deletes those of these rows of history that nothing keeps and nobody has locked. It goes through them
-- in order, and returns how far it got.
--
-- Large values take long to delete, so it stops after 32 MiB. Each of a job's edges and failures counts
-- as 4 KiB, and each child that it looks at as 1 KiB. A parent of over 100 children simply stays until
-- they have been deleted. What a batch costs depends on the queues that have buried jobs, so that is timed.
--
-- A job with more steps than can be deleted at once loses a piece of them, and is left for the next call.
CREATE OR REPLACE FUNCTION queuety.delete_unless_kept(
    row_ids tid[], cutoff timestamptz, OUT visited int, OUT deleted bigint
)
LANGUAGE plpgsql AS $$
DECLARE
    most_children CONSTANT int := 100;
    stop_at CONSTANT timestamptz := clock_timestamp() + '250 ms';
    may_have_signals CONSTANT boolean := queuety.may_have_signals();
    may_have_actions CONSTANT boolean := queuety.may_have_actions();
    old record;
    step_bytes bigint;
    batch_id bigint;
    is_kept_by_batch boolean;
    unneeded tid[] := '{}';
    room bigint := 32 * 1024 * 1024;
BEGIN
    visited := cardinality(row_ids);
    FOR old IN
        SELECT listed.position, h.* FROM unnest(row_ids) WITH ORDINALITY AS listed (row_id, position), LATERAL (
            SELECT own.ctid AS row_id, own.id, own.batch_id,
                CASE WHEN own.options ? 'parent_id' THEN queuety.is_kept_for_parent(own.id, own.status) END AS is_kept,
                queuety.has_steps(own.options)
                    OR (may_have_signals AND (SELECT true FROM queuety.signal s WHERE s.job_id = own.id LIMIT 1))
                    OR (may_have_actions AND (SELECT true FROM queuety.action a WHERE a.job_id = own.id LIMIT 1))
                    AS has_step_rows,
                CASE WHEN own.status = 'completed' THEN ARRAY(
                    -- The job that `replace` has put behind its twin is no child of it.
                    SELECT CASE WHEN NOT d.any_outcome THEN d.child_id END FROM queuety.dependency d
                    WHERE d.parent_id = own.id LIMIT most_children + 1) ELSE '{}' END AS child_ids,
                pg_column_size(own.payload) + coalesce(pg_column_size(own.result), 0) AS bytes,
                (SELECT count(*) FROM queuety.dependency d WHERE d.child_id = own.id)
                    + (SELECT count(*) FROM queuety.failure f WHERE f.job_id = own.id) AS other_rows
            FROM queuety.history own WHERE own.ctid = listed.row_id OFFSET 0) h
    LOOP
        IF old.batch_id IS NOT NULL AND old.batch_id IS DISTINCT FROM batch_id THEN
            batch_id := old.batch_id;
            is_kept_by_batch := queuety.keeps_members(batch_id, cutoff);
            room := CASE WHEN clock_timestamp() < stop_at THEN room ELSE 0 END;
        END IF;
        room := room - 1024 * cardinality(old.child_ids);
        IF old.is_kept IS NOT true AND NOT (old.batch_id IS NOT NULL AND is_kept_by_batch) AND (old.child_ids = '{}'
            OR (cardinality(old.child_ids) <= most_children AND NOT queuety.any_may_run(old.child_ids, cutoff)))
        THEN
            IF old.has_step_rows THEN
                step_bytes := queuety.bytes_of_steps(old.id);
                room := room - step_bytes;
                IF step_bytes > queuety.most_bytes_at_once() THEN
                    IF queuety.lock_deletable(ARRAY[old.row_id]) = '{}' THEN
                        old.row_id := NULL;  -- it stays, even if its lock is free in a moment
                    ELSE
                        PERFORM queuety.forget_some_steps(old.id);
                        visited := old.position - 1;
                        EXIT;
                    END IF;
                END IF;
            END IF;
            unneeded := unneeded || old.row_id;
            room := room - old.bytes - 4096 * old.other_rows;
        ELSE
            room := room - 256 * old.other_rows;  -- for counting them
        END IF;
        IF room <= 0 THEN
            visited := old.position;
            EXIT;
        END IF;
    END LOOP;
    deleted := queuety.forget(queuety.lock_deletable(unneeded));
END $$;

-- The sweep by age. While it has passed no job, it has no place to remember, and starts at the oldest.
CREATE OR REPLACE FUNCTION queuety.delete_old_jobs(cutoff timestamptz, most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    start CONSTANT timestamptz := queuety.swept_to('old jobs');
    row_ids tid[];
    times timestamptz[];
    step record;
    reached timestamptz;
BEGIN
    SELECT array_agg(old.ctid), array_agg(old.finished_at) INTO row_ids, times FROM (
        SELECT h.ctid, h.finished_at FROM queuety.history h
        WHERE h.status <> 'buried' AND h.finished_at >= coalesce(start, '-infinity') AND h.finished_at < cutoff
        ORDER BY h.finished_at LIMIT most) old;
    IF row_ids IS NULL THEN
        RETURN false;
    END IF;
    step := queuety.delete_unless_kept(row_ids, cutoff);
    IF step.visited > 0 AND (start IS NOT NULL OR step.deleted < step.visited) THEN
        -- Any number of jobs can have finished at one time, and the index cannot tell them apart. So it
        -- stays at that time, and meets the same kept jobs at every step. Once they take up half of a step,
        -- it leaves the rest to the other sweep.
        reached := times[step.visited];
        IF reached = start AND 2 * step.deleted <= step.visited THEN
            reached := reached + '1 microsecond';
        END IF;
        PERFORM queuety.move_sweep('old jobs', to_jsonb(reached) #>> '{}');  -- whatever the DateStyle
    END IF;
    RETURN step.visited < cardinality(row_ids) OR cardinality(row_ids) = most;
END $$;

-- The sweep over the jobs that the other has passed. It goes by id, since no two jobs share one. Ids are
-- in order of creation, so a round ends at the first job that is too young.
--
-- Each step that deletes nothing puts the next round off by 3 s, up to `longest_rest`. So however many
-- workers call it, and however many jobs are kept or buried, it averages one such step in that time.
CREATE OR REPLACE FUNCTION queuety.delete_passed_jobs(cutoff timestamptz, most int, longest_rest interval)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    passed CONSTANT timestamptz := queuety.swept_to('old jobs');
    after CONSTANT bigint := queuety.swept_to('passed jobs');
    next_round CONSTANT timestamptz := queuety.swept_to('next round');
    next record;
    step record;
BEGIN
    IF passed IS NULL OR (after IS NULL AND next_round > now()) THEN
        RETURN false;
    ELSIF NOT EXISTS (SELECT FROM queuety.history h WHERE h.status <> 'buried' AND h.finished_at <= passed) THEN
        PERFORM queuety.move_sweep(name, NULL) FROM unnest(ARRAY['old jobs', 'passed jobs', 'next round']) name;
        RETURN false;
    END IF;
    SELECT coalesce(array_agg(h.ctid) FILTER (WHERE h.is_passed), '{}') AS row_ids,
        array_agg(h.id) FILTER (WHERE h.is_passed) AS ids,
        CASE WHEN count(*) = most AND min(h.oldest_time) <= passed THEN max(h.id) END AS last_id
    INTO next FROM (
        SELECT own.ctid, own.id, least(own.created_at, own.finished_at) AS oldest_time,
            own.status <> 'buried' AND own.finished_at < least(passed, cutoff) AS is_passed
        FROM queuety.history own WHERE own.id > coalesce(after, -9223372036854775807) ORDER BY own.id LIMIT most) h;
    step := queuety.delete_unless_kept(next.row_ids, cutoff);
    IF step.visited < cardinality(next.row_ids) THEN
        IF step.visited = 0 THEN  -- it has deleted a piece of the first job
            PERFORM queuety.move_sweep('passed jobs', (next.ids[1] - 1)::text);
            RETURN true;
        END IF;
        next.last_id := next.ids[step.visited];
    END IF;
    PERFORM queuety.move_sweep('passed jobs', next.last_id::text);
    IF step.deleted = 0 AND next.last_id IS NOT NULL THEN
        PERFORM queuety.move_sweep('next round',
            to_jsonb(least(greatest(next_round, now()) + '3 s', now() + longest_rest)) #>> '{}');
    END IF;
    RETURN step.deleted > 0 AND next.last_id IS NOT NULL;
END $$;

-- A batch stays for as long as one of its buried jobs could be retried, or a callback could read it. Ids
-- are in order of creation, so the sweep ends at the first batch that is too young.
CREATE OR REPLACE FUNCTION queuety.delete_old_batches(cutoff timestamptz, most int) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    after CONSTANT bigint := coalesce(queuety.swept_to('batches')::bigint, 0);
    ids CONSTANT bigint[] := ARRAY(
        SELECT next.id FROM (
            SELECT b.id, b.created_at FROM queuety.batch b WHERE b.id > after ORDER BY b.id LIMIT most) next
        WHERE next.created_at < cutoff);
BEGIN
    WITH deleted AS (
        DELETE FROM queuety.batch b WHERE b.ctid = ANY (ARRAY(
            SELECT old.ctid FROM queuety.batch old
            WHERE old.id = ANY (ids) AND old.finished_at < cutoff
                AND (old.buried = 0 OR NOT EXISTS (
                    SELECT FROM queuety.history h
                    WHERE h.id BETWEEN old.first_job_id AND old.last_job_id AND h.batch_id = old.id OFFSET 0))
                AND NOT queuety.any_may_run(ARRAY(
                    SELECT c.job_id FROM queuety.batch_callback c WHERE c.batch_id = old.id), cutoff)
            FOR UPDATE SKIP LOCKED))
        RETURNING b.id
    )
    DELETE FROM queuety.batch_callback c WHERE c.batch_id = ANY (ARRAY(SELECT d.id FROM deleted d));
    PERFORM queuety.move_sweep('batches', ids[most]::text);
    RETURN cardinality(ids) = most;
END $$;
