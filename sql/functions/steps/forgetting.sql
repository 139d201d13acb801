-- Deleting the steps, signals, children's results and recorded actions of finished jobs. The caller has locked
-- their rows of history.

-- Whether this finished child's parent has yet to store what became of it, and may still do so. A failure is
-- stored with the run's outcome, and a result in the child's own row.
CREATE OR REPLACE FUNCTION queuety.is_kept_for_parent(finished_id bigint, status text) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM queuety.child c
        WHERE c.child_id = finished_id AND c.result_bytes IS NULL
            AND coalesce(
                (SELECT true FROM queuety.job j WHERE j.id = c.job_id),
                (SELECT h.status = 'buried' FROM queuety.history h WHERE h.id = c.job_id))
            AND (status = 'completed' OR (
                SELECT s.finished_at IS NULL FROM queuety.step s WHERE (s.job_id, s.name) = (c.job_id, c.name))));
END $$;

-- Spares an application that sends no signals a lookup for each job that is deleted. A query for any row might have
-- to pass millions of dead ones.
CREATE OR REPLACE FUNCTION queuety.may_have_signals() RETURNS boolean
LANGUAGE sql AS $$
    SELECT pg_relation_size('queuety.signal') > 0
$$;

CREATE OR REPLACE FUNCTION queuety.may_have_actions() RETURNS boolean
LANGUAGE sql AS $$
    SELECT pg_relation_size('queuety.action') > 0
$$;

-- Any job may have signals and actions, but only those in `stepped_ids` have steps.
CREATE OR REPLACE FUNCTION queuety.forget_steps(job_ids bigint[], stepped_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF queuety.may_have_signals() THEN
        DELETE FROM queuety.signal s WHERE s.job_id = ANY (job_ids);
    END IF;
    IF queuety.may_have_actions() THEN
        DELETE FROM queuety.action a WHERE a.job_id = ANY (job_ids);
    END IF;
    IF stepped_ids IS NOT NULL THEN
        DELETE FROM queuety.step s WHERE s.job_id = ANY (stepped_ids);
        DELETE FROM queuety.run r WHERE r.job_id = ANY (stepped_ids);
        DELETE FROM queuety.child c WHERE c.job_id = ANY (stepped_ids);
    END IF;
END $$;

-- Retention deletes about this many bytes of one job at a time.
CREATE OR REPLACE FUNCTION queuety.most_bytes_at_once() RETURNS int
LANGUAGE sql IMMUTABLE AS $$
    SELECT 8 * 1024 * 1024
$$;

-- A job's rows, or enough of them to pass that many bytes. Each counts as 1 KiB besides its values.
CREATE OR REPLACE FUNCTION queuety.some_step_rows(finished_id bigint) RETURNS TABLE (kind text, row_id tid, bytes int)
LANGUAGE sql STABLE AS $$
    SELECT 'signal', s.ctid, 1024 + pg_column_size(s.value) FROM queuety.signal s WHERE s.job_id = finished_id
    UNION ALL
    SELECT 'child', c.ctid, 1024 + coalesce(pg_column_size(c.result), 0)
    FROM queuety.child c WHERE c.job_id = finished_id
    UNION ALL
    SELECT 'action', a.ctid, 1024 + coalesce(pg_column_size(a.old_payload), 0)
    FROM queuety.action a WHERE a.job_id = finished_id
    UNION ALL
    SELECT 'run', r.ctid, 1024 FROM queuety.run r WHERE r.job_id = finished_id
    UNION ALL
    SELECT 'step', s.ctid, 1024 + coalesce(pg_column_size(s.result), 0) + coalesce(pg_column_size(s.error), 0)
    FROM queuety.step s WHERE s.job_id = finished_id
    LIMIT queuety.most_bytes_at_once() / 1024 + 1
$$;

CREATE OR REPLACE FUNCTION queuety.bytes_of_steps(finished_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(r.bytes), 0) FROM queuety.some_step_rows(finished_id) r);
END $$;

-- Deletes a piece of a job that has too much to delete at once, and that will never run again.
CREATE OR REPLACE FUNCTION queuety.forget_some_steps(finished_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    piece record;
BEGIN
    SELECT array_agg(r.row_id) FILTER (WHERE r.kind = 'signal') AS signals,
        array_agg(r.row_id) FILTER (WHERE r.kind = 'child') AS children,
        array_agg(r.row_id) FILTER (WHERE r.kind = 'action') AS actions,
        array_agg(r.row_id) FILTER (WHERE r.kind = 'run') AS runs,
        array_agg(r.row_id) FILTER (WHERE r.kind = 'step') AS steps
    INTO piece FROM (
        SELECT own.*, sum(own.bytes) OVER (ROWS UNBOUNDED PRECEDING) AS total
        FROM queuety.some_step_rows(finished_id) own) r
    WHERE r.total - r.bytes < queuety.most_bytes_at_once();
    DELETE FROM queuety.signal s WHERE s.ctid = ANY (piece.signals);
    DELETE FROM queuety.child c WHERE c.ctid = ANY (piece.children);
    DELETE FROM queuety.action a WHERE a.ctid = ANY (piece.actions);
    DELETE FROM queuety.run r WHERE r.ctid = ANY (piece.runs);
    DELETE FROM queuety.step s WHERE s.ctid = ANY (piece.steps);
END $$;
