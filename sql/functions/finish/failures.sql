-- Failed attempts: their record, and whether and when the job is tried again.

-- `error` is {"type", "message", "traceback"}.
CREATE OR REPLACE FUNCTION queuety.new_failure(job_id bigint, attempt int, error jsonb) RETURNS queuety.failure
LANGUAGE sql VOLATILE AS $$
    SELECT ROW(job_id, clock_timestamp(), attempt, left(coalesce(error ->> 'type', 'Error'), 255),
        left(coalesce(error ->> 'message', ''), 10000),
        right(coalesce(error ->> 'traceback', ''), 50000))::queuety.failure
$$;

-- A job's `last_error`.
CREATE OR REPLACE FUNCTION queuety.error_line(error_type text, message text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT error_type || coalesce(': ' || nullif(message, ''), '')
$$;

-- For a failure that does not end an attempt.
CREATE OR REPLACE FUNCTION queuety.record_failure(job_id bigint, attempt int, error jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    failure CONSTANT queuety.failure := queuety.new_failure(job_id, attempt, error);
BEGIN
    INSERT INTO queuety.failure VALUES (failure.*);
    UPDATE queuety.job j SET last_error = queuety.error_line(failure.error_type, failure.message)
    WHERE j.id = job_id;
END $$;

-- For jobs that the database has buried by itself. The worker that made the call logs this warning.
CREATE OR REPLACE FUNCTION queuety.warn_of_burials(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    job record;
BEGIN
    FOR job IN SELECT h.id, h.handler, h.last_error FROM queuety.history h WHERE h.id = ANY (job_ids) LOOP
        RAISE WARNING 'job % (%) is buried: %', job.id, job.handler, left(job.last_error, 300)
            USING ERRCODE = 'QP006';
    END LOOP;
END $$;

-- The job's latest failure, for callers that did not see the exception themselves.
CREATE OR REPLACE FUNCTION queuety.last_failure(job_id bigint) RETURNS json
LANGUAGE sql AS $$
    SELECT json_build_object('type', f.error_type, 'message', f.message, 'traceback', f.traceback)
    FROM queuety.failure f WHERE f.job_id = last_failure.job_id ORDER BY f.failed_at DESC LIMIT 1
$$;

-- A job that was retried by hand gets one more attempt, whatever its max_attempts.
CREATE OR REPLACE FUNCTION queuety.is_last_of(attempt int, settings jsonb) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT attempt >= queuety.max_attempts_in(settings) OR settings ? 'retried'
$$;

CREATE OR REPLACE FUNCTION queuety.is_last_attempt(job queuety.job) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    settings CONSTANT jsonb := queuety.settings_of(job);
BEGIN
    RETURN queuety.is_last_of(job.attempts, settings);
END $$;

-- How long the job waits after this attempt has failed.
CREATE OR REPLACE FUNCTION queuety.backoff_delay(backoff jsonb, attempt int, jitter jsonb = NULL)
RETURNS interval
LANGUAGE plpgsql AS $$
DECLARE
    -- Parsing is slow, and only text such as '10,30,60' needs it.
    steps CONSTANT jsonb := CASE WHEN jsonb_typeof(backoff) = 'string' AND backoff #>> '{}' < 'a' COLLATE "C"
        THEN queuety.parse_backoff(backoff) ELSE backoff END;
    step CONSTANT jsonb := CASE jsonb_typeof(steps)
        WHEN 'array' THEN steps -> (least(attempt, jsonb_array_length(steps)) - 1) ELSE steps END;
BEGIN
    RETURN make_interval(secs => (1 + random() * coalesce(jitter::float8, 0)) * CASE step
        WHEN '"exponential"' THEN least(2 ^ least(attempt, 7) * 30, 3600)
        WHEN '"linear"' THEN attempt * 60.0::float8
        WHEN '"fixed"' THEN 60
        ELSE (step #>> '{}')::float8 END);
END $$;
