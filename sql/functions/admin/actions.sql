-- What all actions on a job share: whether one applies, its lock, and its record.

CREATE OR REPLACE FUNCTION queuety.statuses_for(action text) RETURNS text[]
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE action
        WHEN 'retry' THEN '{buried}'::text[]
        WHEN 'cancel' THEN '{pending, processing}'
        WHEN 'run_now' THEN '{pending}'
        WHEN 'skip' THEN '{pending, buried}'
        WHEN 'discard' THEN '{pending, buried}' END
$$;

-- An edge that is not 'met' may only be waiting for a worker to notice that its parent has completed. One that
-- any outcome meets leads to the running twin that the job replaces, which is no parent.
CREATE OR REPLACE FUNCTION queuety.waits_for_parent(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM queuety.dependency d
        WHERE d.child_id = job_id AND d.state || '' <> 'met' AND NOT d.any_outcome AND coalesce(
            (SELECT true FROM queuety.job j WHERE j.id = d.parent_id),
            (SELECT true FROM queuety.missing_result m WHERE m.job_id = d.parent_id AND m.loss IS NULL LIMIT 1),
            (SELECT h.status <> 'completed' FROM queuety.history h WHERE h.id = d.parent_id),
            (SELECT true FROM queuety.purged_failure p WHERE p.job_id = d.parent_id)));
END $$;

CREATE OR REPLACE FUNCTION queuety.waits_for_child(parent_id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM queuety.run r, queuety.uncancelled_children(r.job_id, r.name, 1, r.last_uncancelled)
        WHERE r.job_id = parent_id AND r.last_uncancelled > 0);
END $$;

-- Each of these jobs with the reason why the action does not apply to it, or NULL if it does. A reason names no
-- id, so that jobs can be counted by it.
CREATE OR REPLACE FUNCTION queuety.obstacles_to(action text, job_ids bigint[], statuses text[])
RETURNS TABLE (id bigint, reason text)
LANGUAGE sql STABLE AS $$
    SELECT named.id, CASE
        WHEN job.status IS NULL THEN 'there is no such job'
        WHEN job.status <> ALL (statuses) THEN 'it is ' || job.status
        WHEN job.verdict = 'cancelled' THEN 'it is being cancelled already'
        WHEN action = 'run_now' THEN CASE
            WHEN queuety.deadline_in(job.options) <= clock_timestamp() THEN 'it has expired'
            WHEN queuety.is_suspended(job.options, job.waiting_for, job.available_at, clock_timestamp())
                THEN 'it waits in a step'
            WHEN job.available_at <= clock_timestamp() THEN 'it is due already' END
        WHEN action = 'skip' THEN CASE
            WHEN job.waiting_for > 0 AND queuety.waits_for_parent(named.id) THEN 'it waits for a parent'
            WHEN queuety.has_steps(job.options) AND queuety.waits_for_child(named.id) THEN 'it waits for a child' END
        END
    FROM unnest(job_ids) AS named (id) LEFT JOIN LATERAL (
        SELECT CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END AS status,
            j.options, j.available_at, j.waiting_for, j.verdict
        FROM queuety.job j WHERE j.id = named.id
        UNION ALL
        SELECT h.status, h.options, h.available_at, 0, NULL FROM queuety.history h WHERE h.id = named.id
        LIMIT 1) job ON true
$$;

-- Locks a job in whichever table it is, and returns its status, or NULL if there is no such job. A job may move
-- to the other table while we wait for it, in either direction.
CREATE OR REPLACE FUNCTION queuety.lock_any_job(job_id bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    status text;
BEGIN
    LOOP
        SELECT CASE WHEN j.claim IS NULL THEN 'pending' ELSE 'processing' END INTO status
        FROM queuety.job j WHERE j.id = job_id FOR UPDATE;
        IF NOT FOUND THEN
            SELECT h.status INTO status FROM queuety.history h WHERE h.id = job_id FOR UPDATE;
        END IF;
        EXIT WHEN status IS NOT NULL OR NOT EXISTS (SELECT FROM queuety.jobs v WHERE v.id = job_id);
    END LOOP;
    IF status = 'pending' THEN
        PERFORM queuety.apply_replacement(job_id);
    END IF;
    RETURN status;
END $$;

-- Locks the job if its status is one of these, and returns whether it is. Any other job must not stay
-- locked: the caller's transaction may stay open, and a running job's worker could then not finish it.
CREATE OR REPLACE FUNCTION queuety.lock_if_status(job_id bigint, statuses text[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF queuety.lock_any_job(job_id) = ANY (statuses) THEN
        RETURN true;
    END IF;
    RAISE EXCEPTION USING ERRCODE = 'QP000';  -- rolling this block back releases the lock
EXCEPTION WHEN SQLSTATE 'QP000' THEN
    RETURN false;
END $$;

-- The caller has locked the jobs, so retention cannot delete one before it sees this row.
CREATE OR REPLACE FUNCTION queuety.record_action(
    action text, job_ids bigint[], old_payload jsonb = NULL, new_job_id bigint = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.action (job_id, number, acted_at, new_job_id, action, actor, old_payload)
    SELECT id, (SELECT coalesce(max(a.number), 0) + 1 FROM queuety.action a WHERE a.job_id = id),
        clock_timestamp(), new_job_id, action, session_user, old_payload
    FROM unnest(job_ids) id
    ON CONFLICT DO NOTHING;  -- only an old snapshot can miss a number, and this makes that a serialization failure
END $$;
