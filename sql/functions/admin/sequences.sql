-- Sequences that were set back. Logical replication copies rows but no sequences, so after a cutover
-- new jobs are given the ids of finished ones. The new job keeps its id, since that is what its
-- dispatcher was told, and the finished one gets another.

-- The part of renumber_finished for steps. They are all the finished job's, since a new job makes room before
-- it stores its first. Children name their parent in their options, to wake it after a retry.
CREATE OR REPLACE FUNCTION queuety.renumber_steps(old_id bigint, new_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    child_ids bigint[];
BEGIN
    UPDATE queuety.step s SET job_id = new_id WHERE s.job_id = old_id;
    UPDATE queuety.run r SET job_id = new_id WHERE r.job_id = old_id;
    WITH moved AS (UPDATE queuety.child c SET job_id = new_id WHERE c.job_id = old_id RETURNING c.child_id)
    SELECT array_agg(m.child_id) INTO child_ids FROM moved m;
    UPDATE queuety.job j SET options = j.options || jsonb_build_object('parent_id', new_id)
    WHERE j.id = ANY (child_ids) AND j.options -> 'parent_id' = to_jsonb(old_id);
    UPDATE queuety.history h SET options = h.options || jsonb_build_object('parent_id', new_id)
    WHERE h.id = ANY (child_ids) AND h.options -> 'parent_id' = to_jsonb(old_id);
END $$;

-- Gives a finished job another id. What was written after it had finished belongs to the new job.
CREATE OR REPLACE FUNCTION queuety.renumber_finished(old_id bigint, new_id bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    reused_at CONSTANT timestamptz :=
        coalesce((SELECT j.created_at FROM queuety.job j WHERE j.id = old_id), 'infinity');
    token bigint;
    old_options jsonb;
BEGIN
    UPDATE queuety.history h SET id = new_id WHERE h.id = old_id RETURNING h.claim, h.options INTO token, old_options;
    IF queuety.has_steps(old_options) THEN
        PERFORM queuety.renumber_steps(old_id, new_id);
    END IF;
    UPDATE queuety.signal s SET job_id = new_id WHERE s.job_id = old_id AND s.sent_at < reused_at;
    UPDATE queuety.child c SET child_id = new_id
    WHERE c.child_id = old_id AND c.job_id + 0 = (old_options -> 'parent_id')::bigint;
    UPDATE queuety.failure f SET job_id = new_id WHERE f.job_id = old_id AND f.failed_at < reused_at;
    UPDATE queuety.action a SET job_id = new_id WHERE a.job_id = old_id AND a.acted_at < reused_at;
    UPDATE queuety.missing_result m SET job_id = new_id WHERE (m.job_id, m.claim) = (old_id, token);
    PERFORM queuety.renumber_held_line(old_id, new_id);
    WITH moved AS (
        UPDATE queuety.dependency d SET parent_id = new_id
        WHERE d.parent_id = old_id
            AND (SELECT max(v.created_at) FROM queuety.jobs v WHERE v.id = d.child_id) < reused_at
        RETURNING d.child_id
    )
    UPDATE queuety.parent_list l SET parent_ids = array_replace(l.parent_ids, old_id, new_id)
    WHERE l.child_id = ANY (ARRAY(SELECT m.child_id FROM moved m));
END $$;

-- Makes room in history for these unfinished jobs. While the sequence is behind, only a negative id is
-- sure to stay free.
CREATE OR REPLACE FUNCTION queuety.free_reused_ids(job_ids bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety.renumber_finished(h.id, -queuety.new_token()) FROM queuety.history h
    WHERE h.id = ANY (job_ids) AND (SELECT true FROM queuety.job j WHERE j.id = h.id);
    IF FOUND THEN
        PERFORM queuety.warn('the sequence of job ids was set back, and finished jobs have lost their ids '
            'to new ones; run `queuety-pg migrate`');
    END IF;
END $$;

-- Moves the sequence on, if it would give out the id of an unfinished job. A user's dispatch may fail on
-- that, but a tick, a callback or a hook must not, or it would take a worker's whole call with it.
CREATE OR REPLACE FUNCTION queuety.skip_ids_in_use() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- The lower bound spares it the dead entries of the newest jobs, which an old snapshot keeps.
    highest CONSTANT bigint := (
        SELECT max(j.id) FROM queuety.job j
        WHERE j.id >= (SELECT s.last_value + s.is_called::int FROM queuety.job_id s));
BEGIN
    IF highest IS NOT NULL THEN
        PERFORM queuety.move_sequence_past(
            'queuety.job_id', greatest(highest, (SELECT max(h.id) FROM queuety.history h)));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION queuety.move_sequence_past(sequence regclass, highest bigint) RETURNS void
LANGUAGE sql AS $$
    -- The gap is for dispatches that are under way, and that setval must not set back in turn.
    SELECT setval(sequence, highest + 100000),
        queuety.warn(format('the sequence %s had been set back, and is repaired', sequence))
$$;

-- The sequences that would give out an id that is in use, each with the highest such id.
CREATE OR REPLACE FUNCTION queuety.lagging_sequences() RETURNS TABLE (sequence regclass, highest bigint)
LANGUAGE sql AS $$
    SELECT sequence, highest FROM (
        SELECT 'queuety.job_id'::regclass, last_value + is_called::int,
            greatest((SELECT max(id) FROM queuety.job), (SELECT max(id) FROM queuety.history))
        FROM queuety.job_id
        UNION ALL
        SELECT 'queuety.batch_id_seq', last_value + is_called::int, (SELECT max(id) FROM queuety.batch)
        FROM queuety.batch_id_seq
        UNION ALL
        SELECT 'queuety.worker_id_seq', last_value + is_called::int, (SELECT max(id) FROM queuety.worker)
        FROM queuety.worker_id_seq
    ) AS used (sequence, next_id, highest)
    WHERE highest >= next_id
$$;

-- The finished jobs that share their id with an unfinished one, or have been given a negative one.
CREATE OR REPLACE FUNCTION queuety.misnumbered_jobs() RETURNS SETOF bigint
LANGUAGE sql STABLE AS $$
    SELECT h.id FROM queuety.history h WHERE h.id < 0
    UNION ALL
    SELECT j.id FROM queuety.job j
    WHERE j.id <= (SELECT max(h.id) FROM queuety.history h)
        AND (SELECT true FROM queuety.history h WHERE h.id = j.id)
$$;

CREATE OR REPLACE FUNCTION queuety.sequence_health() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'behind', ARRAY(SELECT s.sequence::text FROM queuety.lagging_sequences() s),
        'misnumbered', (SELECT count(*) FROM queuety.misnumbered_jobs()))
$$;

-- Every `migrate` calls it.
CREATE OR REPLACE FUNCTION queuety.repair_sequences() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    renumbered bigint;
BEGIN
    PERFORM queuety.move_sequence_past(s.sequence, s.highest) FROM queuety.lagging_sequences() s;
    PERFORM queuety.renumber_finished(id, nextval('queuety.job_id'))
    FROM unnest(ARRAY(SELECT queuety.misnumbered_jobs())) id;
    GET DIAGNOSTICS renumbered = ROW_COUNT;
    PERFORM queuety.warn(format('%s finished job(s) have new ids, because later jobs were given theirs',
        renumbered)) WHERE renumbered > 0;
END $$;
