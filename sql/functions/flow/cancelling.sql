-- Cancelling jobs and their descendants in a worker's call, which does a bounded amount of work. Descendants that
-- it leaves cannot start meanwhile, and are cancelled as their edges are settled; see flow/settling.sql.

-- Gives these pending jobs their last_error, if they are not locked. The arrays are parallel, and a job may be
-- listed twice. Returns the jobs that have an error now.
CREATE OR REPLACE FUNCTION queuety.blame_ancestors(job_ids bigint[], errors text[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    error_of CONSTANT jsonb := (
        SELECT jsonb_object_agg(l.id, l.error) FROM unnest(job_ids, errors) AS l (id, error) WHERE l.error IS NOT NULL);
    locked_ids CONSTANT bigint[] := ARRAY(
        SELECT j.id FROM queuety.job j
        WHERE j.id = ANY (ARRAY(SELECT jsonb_object_keys(error_of)::bigint)) AND j.claim IS NULL FOR UPDATE SKIP LOCKED);
BEGIN
    UPDATE queuety.job j SET last_error = error_of ->> j.id::text
    WHERE j.id = ANY (locked_ids) AND queuety.blames_ancestor(j.last_error) IS NOT true;
    RETURN locked_ids;
END $$;

-- For children that are doomed by cancelled parents. The arrays are parallel.
CREATE OR REPLACE FUNCTION queuety.blame_expired_parents(parent_ids bigint[], child_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.blame_ancestors(child_ids, ARRAY(
        SELECT (
            SELECT queuety.error_for_children(
                h.id, h.options, h.last_error, starts_with(h.last_error, 'Expired: the job expired at '))
            FROM queuety.history h WHERE h.id = parent_id)
        FROM unnest(parent_ids) parent_id));
END $$;

-- Cancels the pending jobs among these, and their nearest descendants, up to 8 MiB of payloads. It reads at most
-- `most` jobs and edges together. A recursive query could count only the jobs, and many parents may share a child.
CREATE OR REPLACE FUNCTION queuety.cancel_step(job_ids bigint[], most int = 1000) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];     -- the jobs that have been found, generation by generation
    errors text[];    -- for each of them, the last_error of its descendants
    roots int;
    newest int := 1;  -- where the last generation starts
    room int;
    children record;
    blamed_ids bigint[];
BEGIN
    SELECT array_agg(root.id), array_agg((
        SELECT queuety.error_for_children(j.id, j.options, j.last_error, queuety.is_past_deadline(j.options))
        FROM queuety.job j WHERE j.id = root.id)), count(*), most - count(*)
    INTO ids, errors, roots, room FROM (
        SELECT l.id FROM unnest(job_ids) WITH ORDINALITY AS l (id, position)
        GROUP BY l.id ORDER BY min(l.position) LIMIT most) root;

    WHILE room > 0 AND newest <= cardinality(ids) LOOP
        SELECT array_agg(c.id) FILTER (WHERE c.is_new) AS ids, array_agg(c.error) FILTER (WHERE c.is_new) AS errors,
            coalesce(sum(c.edges), 0) AS edges
        INTO children FROM (
            SELECT e.child_id AS id, min(e.error) AS error, count(*) AS edges,
                bool_or(e.state <> 'met' AND NOT e.any_outcome) AND e.child_id <> ALL (ids) AS is_new
            FROM (
                SELECT d.*, parent.error FROM unnest(ids[newest:], errors[newest:]) AS parent (id, error), LATERAL (
                    SELECT * FROM queuety.dependency own WHERE own.parent_id = parent.id OFFSET 0) d
                LIMIT room) e
            GROUP BY e.child_id) c;
        newest := cardinality(ids) + 1;
        ids := ids || children.ids;
        errors := errors || children.errors;
        room := room - children.edges;
    END LOOP;

    IF array_remove(errors[roots + 1:], NULL) <> '{}' THEN
        blamed_ids := queuety.blame_ancestors(ids[roots + 1:], errors[roots + 1:]);
        -- One that was locked is left for later, or it could end without its error.
        ids := ids[:roots] || ARRAY(
            SELECT l.id FROM unnest(ids[roots + 1:], errors[roots + 1:]) AS l (id, error)
            WHERE l.error IS NULL OR l.id IN (SELECT unnest(blamed_ids)));
    END IF;
    -- With no room beyond these, it follows no edge itself.
    PERFORM queuety.cancel_some(ids, cardinality(ids), 8 * 1024 * 1024);
END $$;
