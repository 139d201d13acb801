-- Giving a resumed job's worker the steps that the job has stored.

-- A step as the worker protocol describes it.
CREATE OR REPLACE FUNCTION queuety.outcome_of(step queuety.step, max_attempts int = NULL) RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT json_build_object(
        'name', step.name, 'kind', step.kind,
        'state', CASE WHEN step.finished_at IS NULL THEN 'waiting' ELSE 'finished' END,
        'result', CASE WHEN step.result_bytes <= queuety.most_inline_bytes() THEN step.result END,
        'is_large', step.result_bytes > queuety.most_inline_bytes(),
        'order', CASE WHEN step.finished_at IS NOT NULL THEN
            json_build_array(queuety.epoch_microseconds(step.finished_at), step.number) END,
        'ends_at', CASE WHEN step.finished_at IS NULL THEN queuety.epoch_microseconds(queuety.wait_ends_at(step)) END,
        'error', step.error, 'max_attempts', max_attempts)
$$;

-- Pages go by name, since two transaction steps that run at once above READ COMMITTED may share a number. One
-- ends early if its steps have long errors.
CREATE OR REPLACE FUNCTION queuety.page_of_steps(job_id bigint, after text, most int) RETURNS json
LANGUAGE plpgsql STABLE AS $$
DECLARE
    room int := most * queuety.most_inline_bytes();
    outcomes json[] := '{}';
    step record;
BEGIN
    FOR step IN
        SELECT s.name, queuety.outcome_of(s) AS outcome FROM queuety.step s
        WHERE s.job_id = page_of_steps.job_id AND s.name > after ORDER BY s.name LIMIT most
    LOOP
        outcomes := array_append(outcomes, step.outcome);
        room := room - octet_length(step.outcome::text);
        IF room <= 0 OR cardinality(outcomes) = most THEN
            RETURN json_build_object('steps', outcomes, 'next', step.name);
        END IF;
    END LOOP;
    RETURN json_build_object('steps', outcomes, 'next', NULL);
END $$;

CREATE OR REPLACE FUNCTION queuety.load_steps(job_id bigint, after text = '') RETURNS json
LANGUAGE sql STABLE AS $$
    SELECT queuety.page_of_steps(job_id, coalesce(after, ''), 500)
$$;

-- The first page of each of these jobs that has steps, which spares most resumptions a round trip. Together
-- they have no more steps than one page may.
CREATE OR REPLACE FUNCTION queuety.first_pages(picked queuety.lane_entry[]) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM queuety.job j
        WHERE j.ctid = ANY (ARRAY(SELECT p.row_id FROM unnest(picked) p)) AND queuety.has_steps(j.options)
        LIMIT 50);
BEGIN
    RETURN CASE WHEN ids <> '{}' THEN (
        SELECT json_object_agg(id, queuety.page_of_steps(id, '', 500 / cardinality(ids))) FROM unnest(ids) id) END;
END $$;
