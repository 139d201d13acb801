-- Storing a job's steps. A step is known by its name, and is written once.
--
-- Every write is made under the claim's token, with the job's row locked. So no attempt can store a step
-- after the next attempt has begun, and what a worker loads when it has claimed a job is complete.

-- Locks a running job, and returns NULL. Or else it returns 'lost', if the claim is no longer valid or the
-- job was told to stop, or 'deferred' if another transaction has the lock.
CREATE OR REPLACE FUNCTION queuety.lock_for_steps(job_id bigint, token bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    is_first boolean;
BEGIN
    SELECT NOT queuety.has_steps(j.options) INTO is_first FROM queuety.job j
    WHERE j.id = job_id AND j.claim = token AND j.verdict IS NULL FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN coalesce((
            SELECT 'deferred' FROM queuety.job j WHERE j.id = job_id AND j.claim = token AND j.verdict IS NULL), 'lost');
    ELSIF is_first THEN  -- or it would find the steps of an earlier job with this id
        PERFORM queuety.free_reused_ids(ARRAY[job_id]);
    END IF;
    RETURN NULL;
END $$;

-- Whether a running job has used any of what a stored step gives back.
CREATE OR REPLACE FUNCTION queuety.has_had_setbacks(attempts int, losses int, options jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT attempts <> 1 OR losses <> 0 OR options ? 'retried' IS true
$$;

-- For running jobs that store a step or begin a wait. The caller has locked them. From its first, a job no
-- longer expires, and is in a lane that only workers with step support read. One that has advanced, by
-- storing an outcome, is on its first attempt again.
CREATE OR REPLACE FUNCTION queuety.mark_steps(job_ids bigint[], has_advanced boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    first_ids bigint[];
    watched_ids bigint[];
    handlers text[];
    reset_ids bigint[];
BEGIN
    SELECT array_agg(j.id) FILTER (WHERE NOT queuety.has_steps(j.options)),
        array_agg(j.id) FILTER (WHERE j.options ? 'expires_at'), array_agg(DISTINCT j.handler),
        array_agg(j.id) FILTER (WHERE has_advanced AND queuety.has_had_setbacks(j.attempts, j.losses, j.options))
    INTO first_ids, watched_ids, handlers, reset_ids FROM queuety.job j WHERE j.id = ANY (job_ids);
    IF first_ids IS NOT NULL THEN
        UPDATE queuety.job j SET lane = queuety.step_lane(j.lane),
            options = queuety.without_deadline(j.options) || '{"has_steps": true}'
        WHERE j.id = ANY (first_ids);
        INSERT INTO queuety.step_handler SELECT handler FROM unnest(handlers) handler
        WHERE (SELECT true FROM queuety.step_handler s WHERE s.name = handler LIMIT 1) IS NULL;
    END IF;
    IF watched_ids IS NOT NULL THEN
        PERFORM queuety.forget_deadlines(watched_ids);
    END IF;
    IF reset_ids IS NOT NULL THEN
        UPDATE queuety.job j SET attempts = 1, losses = 0, options = j.options - 'retried',
            max_attempts = queuety.max_attempts_in(queuety.settings_of(j))
        WHERE j.id = ANY (reset_ids);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.last_step_number(job_id bigint) RETURNS SETOF int
LANGUAGE sql STABLE AS $$
    SELECT s.number FROM queuety.step s WHERE s.job_id = last_step_number.job_id AND s.number > 0
    ORDER BY s.number DESC LIMIT 1
$$;

CREATE OR REPLACE FUNCTION queuety.next_step_number(job_id bigint) RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((SELECT * FROM queuety.last_step_number(job_id)), 0) + 1;
END $$;

-- What is wrong with a step, or NULL. stored_kind is that of the job's step of this name, if it has one. A
-- deploy may turn a step into a transaction step or back, since both store just a result.
CREATE OR REPLACE FUNCTION queuety.step_problem(name text, kind text, number int, bytes int, stored_kind text)
RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN NOT queuety.is_name(name) THEN queuety.name_problem('a step''s name', name)
        WHEN stored_kind <> kind AND NOT ARRAY[stored_kind, kind] <@ '{step, transaction}' THEN format(
            'step %L is stored as a %s, and cannot be a %s now; give the new one another name', name, stored_kind, kind)
        WHEN stored_kind IS NULL AND number > queuety.most_steps() THEN format(
            'step %L is one too many: a job can have %s; go on in a new job', name, queuety.most_steps())
        WHEN bytes > queuety.most_value_bytes() THEN format(
            'the result of step %L must be at most 1 MiB, got %s bytes; store the data and return its id', name, bytes)
    END
$$;

-- The size of a result. The cast raises an error now for what the view queuety_steps could not show later.
CREATE OR REPLACE FUNCTION queuety.measure_result(result json) RETURNS int
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN result::jsonb IS NULL THEN 0 ELSE octet_length(result::text) END
$$;

-- The row of a step whose function has just returned.
CREATE OR REPLACE FUNCTION queuety.new_step(
    job_id bigint, name text, kind text, number int, result json, bytes int, microseconds bigint, at timestamptz
) RETURNS queuety.step
LANGUAGE sql STABLE AS $$
    SELECT ROW(job_id, at - coalesce(microseconds, 0) * interval '1 microsecond', at, NULL, number, bytes, name, kind,
        NULL, NULL, result)::queuety.step
$$;

-- Stores a step as the last statement of its handler's own transaction. Returns the job's max_attempts.
CREATE OR REPLACE FUNCTION queuety.store_transaction_step(
    job_id bigint, claim bigint, name text, result json, microseconds bigint = NULL
) RETURNS int
LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    bytes CONSTANT int := queuety.measure_result(result);
    number int;
    stored_kind text;
BEGIN
    -- A client that freezes before its COMMIT must not keep the job from being recovered.
    PERFORM set_config('idle_in_transaction_session_timeout', '10s', true);
    IF queuety.lock_for_steps(job_id, claim) IS NOT NULL THEN  -- this waits for the lock, or raises QP002
        PERFORM queuety.lock_claimed(job_id, claim);
        PERFORM queuety.lock_for_steps(job_id, claim);
    END IF;
    SELECT queuety.next_step_number(job_id), (SELECT s.kind FROM queuety.step s WHERE (s.job_id, s.name) = (job_id, name))
    INTO number, stored_kind;
    PERFORM queuety.refuse(coalesce(queuety.step_problem(name, 'transaction', number, bytes, stored_kind),
        CASE WHEN stored_kind IS NOT NULL THEN format('step %L is stored already', name) END));
    INSERT INTO queuety.step SELECT * FROM queuety.new_step(
        job_id, name, 'transaction', number, result, bytes, microseconds, clock_timestamp());
    PERFORM queuety.mark_steps(ARRAY[job_id], true);
    RETURN (SELECT j.max_attempts FROM queuety.job j WHERE j.id = job_id);
END $$;
