-- A job's deadline is the expires_at in its options. A dispatch works it out once, from the options and the
-- handler's settings. A pending job whose deadline has passed has expired: claims pass it
-- (claim/expired_jobs.sql), and a worker soon cancels it (worker/expiring.sql).
--
-- Workers find such jobs through queuety.expiry, where every pending job with a deadline has a row. Only a
-- transaction that has inserted or locked a job touches that row, so nobody ever waits for one.

CREATE OR REPLACE FUNCTION queuety.deadline_in(options jsonb) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT (options ->> 'expires_at')::timestamptz
$$;

CREATE OR REPLACE FUNCTION queuety.is_past_deadline(options jsonb) RETURNS boolean
LANGUAGE sql VOLATILE AS $$
    SELECT options ->> 'expires_at' IS NOT NULL AND queuety.deadline_in(options) <= clock_timestamp()
$$;

-- It is written in UTC, whatever the session's time zone. A NULL deadline leaves the options as they are.
CREATE OR REPLACE FUNCTION queuety.with_deadline(options jsonb, deadline timestamptz) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN deadline IS NULL THEN options ELSE coalesce(options, '{}') || jsonb_build_object(
        'expires_at', to_char(deadline AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')) END
$$;

-- For a job that has been retried or has stored a step, and so no longer expires. A rerun of it does again.
CREATE OR REPLACE FUNCTION queuety.without_deadline(options jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT coalesce(options - '{expires_in, expires_at}'::text[], '{}')
        || CASE WHEN options ? 'expires_in' THEN jsonb_build_object('former_expires_in', options -> 'expires_in') ELSE '{}' END
$$;

-- The deadline of a job that is first due at this time, or NULL if it has none.
CREATE OR REPLACE FUNCTION queuety.deadline_for(options jsonb, settings jsonb, due_at timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce(queuety.deadline_in(options),
        due_at + queuety.seconds(coalesce(nullif(options -> 'expires_in', 'null'), settings -> 'expires_in')))
$$;

-- The due_at of a job's row in queuety.expiry. It is never in the past, where the sweep may have been already.
CREATE OR REPLACE FUNCTION queuety.expiry_due_at(deadline timestamptz) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT greatest(deadline, statement_timestamp())
$$;

-- For a job that has just been inserted.
CREATE OR REPLACE FUNCTION queuety.watch_deadline(job queuety.job) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO queuety.expiry VALUES (job.id, queuety.expiry_due_at(queuety.deadline_in(job.options)));
END $$;

-- For jobs that have ended. The caller has locked them, as it has for the next function.
--
-- The sweep deletes a due row without changing its job, as when that is running. Above READ COMMITTED it would
-- be an error to delete that row again, so there a due row is left to the sweep. The sweep touches no other.
CREATE OR REPLACE FUNCTION queuety.forget_deadlines(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM queuety.expiry e WHERE e.job_id = ANY (job_ids)
        AND (e.due_at > clock_timestamp() OR current_setting('transaction_isolation') = 'read committed');
END $$;

-- Writes the rows of these jobs anew. A running job that is past its deadline needs none until it is put back.
CREATE OR REPLACE FUNCTION queuety.watch_deadlines(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.forget_deadlines(job_ids);
    INSERT INTO queuety.expiry
    SELECT j.id, queuety.expiry_due_at(queuety.deadline_in(j.options)) FROM queuety.job j
    WHERE j.id = ANY (job_ids) AND j.options ->> 'expires_at' IS NOT NULL
        AND (j.claim IS NULL OR NOT queuety.is_past_deadline(j.options));
END $$;

-- Whether this is the last_error of a job that is cancelled because an ancestor has expired.
CREATE OR REPLACE FUNCTION queuety.blames_ancestor(last_error text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT starts_with(last_error, 'Expired: its ancestor, job ')
$$;

-- The last_error of a job that has expired.
CREATE OR REPLACE FUNCTION queuety.expiry_error(options jsonb, last_error text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT 'Expired: the job expired at ' || (options ->> 'expires_at')
        || CASE WHEN NOT queuety.blames_ancestor(last_error) THEN '; its last failure was ' || last_error ELSE '' END
$$;

-- The last_error for the children of a job that is cancelled, or NULL if no expiry is the cause.
CREATE OR REPLACE FUNCTION queuety.error_for_children(id bigint, options jsonb, last_error text, has_expired boolean)
RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN queuety.blames_ancestor(last_error) THEN last_error
        WHEN has_expired THEN format('Expired: its ancestor, job %s, expired at %s', id, options ->> 'expires_at') END
$$;
