-- The outcome of a run. Once its children have ended, the parent's worker has their results copied into
-- queuety.child, a piece with each call.

-- The error for a child that has failed, or NULL if it has been retried meanwhile.
CREATE OR REPLACE FUNCTION queuety.child_failure(run queuety.run) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object('type', 'JobFailed', 'job_id', c.child_id, 'status', c.status, 'handler', h.handler,
            'last_error', h.last_error, 'failed', run.failed,
            'failure', CASE WHEN c.status = 'buried' THEN queuety.last_failure(c.child_id) END)
        FROM queuety.children_at(run.job_id, run.name, run.first_failed, run.first_failed) c
        LEFT JOIN LATERAL (
            SELECT own.handler, own.last_error FROM queuety.history own WHERE own.id = c.child_id OFFSET 0) h ON true
        WHERE c.status IN ('buried', 'cancelled', 'purged'));
END $$;

CREATE OR REPLACE FUNCTION queuety.lost_result(run queuety.run) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'type', 'ResultLost', 'job_id', c.child_id, 'reason', queuety.get_result(c.child_id) -> 'reason')
        FROM queuety.children_at(run.job_id, run.name, run.first_lost, run.first_lost) c);
END $$;

-- Stores the results of up to 1,000 more children, or 4 MiB of them, and counts those that have none. Only a
-- result's text shows how large it is, so they go one by one. Returns the run as it is to be written.
--
-- If a child turns out to have been retried, `last_unended` is above 0 again.
CREATE OR REPLACE FUNCTION queuety.collect_some_results(INOUT run queuety.run)
LANGUAGE plpgsql AS $$
DECLARE
    last CONSTANT int := least(run.last_collected + 1000, run.children);
    stop_at CONSTANT bigint := run.result_bytes + 4 * 1024 * 1024;
    child record;
    value jsonb;
    bytes int;
BEGIN
    FOR child IN
        SELECT c.*, h.* FROM (
            SELECT * FROM queuety.children_at(run.job_id, run.name, run.last_collected + 1, last) own
            ORDER BY own.position OFFSET 0) c
        LEFT JOIN LATERAL (
            SELECT own.result, (
                SELECT m.loss FROM queuety.missing_result m WHERE (m.job_id, m.claim) = (own.id, own.claim)) AS loss
            FROM queuety.history own WHERE own.id = c.child_id AND c.status = 'completed' OFFSET 0) h ON true
        WHERE c.status <> 'stored'
    LOOP
        IF child.status = 'unended' THEN
            run.last_unended := run.children;
            run.collected_by := NULL;
            RETURN;
        ELSIF child.status <> 'completed' THEN
            run.failed := run.failed + 1;
            run.first_failed := coalesce(run.first_failed, child.position);
        ELSIF child.loss IS NOT NULL OR queuety.why_cut(child.result) IS NOT NULL THEN
            run.first_lost := coalesce(run.first_lost, child.position);
        ELSE
            value := coalesce(child.result, 'null');
            bytes := octet_length(value::text);
            UPDATE queuety.child c SET result = value, result_bytes = bytes
            WHERE (c.job_id, c.name, c.position) = (run.job_id, run.name, child.position);
            run.result_bytes := run.result_bytes + bytes;
        END IF;
        IF run.result_bytes >= stop_at THEN
            run.last_collected := child.position;
            RETURN;
        END IF;
    END LOOP;
    run.last_collected := last;
END $$;

-- The stored results at these positions, as an array.
CREATE OR REPLACE FUNCTION queuety.results_at(parent_id bigint, run_name text, first int, last int) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT '[' || coalesce(string_agg(c.result::text, ',' ORDER BY c.position), '') || ']' FROM queuety.child c
        WHERE c.job_id = parent_id AND c.name = run_name AND c.position BETWEEN first AND last)::json;
END $$;

-- Stores the outcome, which counts as storing a step.
CREATE OR REPLACE FUNCTION queuety.finish_run(run queuety.run, failure jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    bytes CONSTANT bigint := CASE WHEN failure IS NULL THEN run.result_bytes + greatest(run.children, 1) + 1 ELSE 0 END;
BEGIN
    PERFORM queuety.mark_steps(ARRAY[run.job_id], true);
    UPDATE queuety.step s
    SET finished_at = clock_timestamp(), error = failure, result_bytes = least(bytes, 2147483647),
        result = CASE WHEN failure IS NULL AND bytes <= queuety.most_value_bytes()
            THEN queuety.results_at(run.job_id, run.name, 1, run.children) END
    WHERE (s.job_id, s.name) = (run.job_id, run.name);
END $$;

-- Does a piece of the work on a run whose children were seen to have ended. The caller has locked its job under
-- this claim. Returns 'working', 'waiting' or 'finished'.
CREATE OR REPLACE FUNCTION queuety.collect_run(parent_id bigint, run_name text, claim bigint) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    run queuety.run;
    failure jsonb;
    state text := 'working';
BEGIN
    SELECT * INTO run FROM queuety.run r WHERE (r.job_id, r.name) = (parent_id, run_name);
    -- The children that an earlier attempt found to have failed may have been retried since.
    IF run.collected_by IS DISTINCT FROM claim THEN
        SELECT claim, 0, 0, NULL, NULL
        INTO run.collected_by, run.last_collected, run.failed, run.first_failed, run.first_lost;
    END IF;
    run := queuety.collect_some_results(run);

    IF run.last_unended > 0 THEN
        state := 'waiting';
    ELSIF run.last_collected = run.children THEN
        failure := CASE WHEN run.failed > 0 THEN queuety.child_failure(run)
            WHEN run.first_lost IS NOT NULL THEN queuety.lost_result(run) END;
        run.collected_by := NULL;
        IF run.failed = 0 OR failure IS NOT NULL THEN
            PERFORM queuety.finish_run(run, failure);
            state := 'finished';
        END IF;
    END IF;
    UPDATE queuety.run r
    SET result_bytes = run.result_bytes, collected_by = run.collected_by, last_collected = run.last_collected,
        failed = run.failed, first_failed = run.first_failed, first_lost = run.first_lost,
        last_unended = run.last_unended,
        -- A child that has failed can be retried, and so can still need cancelling.
        last_uncancelled = CASE WHEN state = 'finished' AND failure IS NULL THEN 0 ELSE r.last_uncancelled END
    WHERE (r.job_id, r.name) = (parent_id, run_name);
    RETURN state;
END $$;

-- The values that an outcome leaves out: {"values", "next"}. A run has a page for each 5,000 results or 4 MiB,
-- and any other step has one value. It is NULL unless the step has finished without an error.
CREATE OR REPLACE FUNCTION queuety.step_values(job_id bigint, name text, after int = 0) RETURNS json
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_variable
DECLARE
    step queuety.step;
    last int;
BEGIN
    SELECT * INTO step FROM queuety.step s
    WHERE (s.job_id, s.name) = (job_id, name) AND s.finished_at IS NOT NULL AND s.error IS NULL;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF step.kind <> 'run' THEN
        RETURN json_build_object('values', json_build_array(step.result), 'next', NULL);
    END IF;
    after := least(greatest(after, 0), queuety.most_children());
    SELECT max(sized.position) INTO last FROM (
        SELECT c.position, sum(c.result_bytes) OVER (ORDER BY c.position) - c.result_bytes AS bytes_before
        FROM queuety.child c WHERE c.job_id = job_id AND c.name = name AND c.position BETWEEN after + 1 AND after + 5000
    ) sized WHERE sized.bytes_before < 4 * 1024 * 1024;
    RETURN json_build_object('values', queuety.results_at(job_id, name, after + 1, last), 'next', (
        SELECT last FROM queuety.run r WHERE (r.job_id, r.name) = (job_id, name) AND r.children > last));
END $$;
