-- A worker's part in its team; base/teams.sql says what that is.

-- Makes the worker a member for as long as its cursor says "joins_team". The cursor's "team" remembers
-- that it is one, so that only a change costs a statement.
CREATE OR REPLACE FUNCTION queuety.change_membership(worker queuety.worker, cursor jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    team_name CONSTANT text := to_hex(hashtextextended(jsonb_build_array(
        worker.queues, ARRAY(SELECT DISTINCT unnest(worker.handlers) ORDER BY 1), queuety.supports_steps(worker.id)
    )::text, 0));
BEGIN
    DELETE FROM queuety.team_member gone WHERE gone.worker_id = ANY (ARRAY(
        SELECT m.worker_id FROM queuety.team_member m
        WHERE m.worker_id = worker.id OR NOT EXISTS (SELECT FROM queuety.worker w WHERE w.id = m.worker_id)
        FOR UPDATE SKIP LOCKED));
    IF NOT cursor ? 'joins_team' THEN
        RETURN cursor - '{team, answers}'::text[];
    END IF;
    INSERT INTO queuety.team_member VALUES (worker.id, team_name) ON CONFLICT DO NOTHING;
    RETURN cursor || jsonb_build_object('team', team_name);
END $$;

-- Whether the claim took all that the worker could, and learnt when there may be more.
CREATE OR REPLACE FUNCTION queuety.saw_everything(round queuety.claim_round) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT cardinality(round.picked) < round.wanted AND NOT (round.used_bookmark OR round.is_contended)
$$;

-- Tells the team how this claim went, and returns the cursor. The cursor's "answers" is the last ticket
-- that the worker had heard when it sent the call, so the claim has seen whatever came before that.
--
-- A claim that was full hands over instead: to one member if it took a single job, and otherwise to all
-- (worker 0), since there are probably many. One that has to be repeated leaves the answer to the next.
CREATE OR REPLACE FUNCTION queuety.answer_team(worker_id bigint, round queuety.claim_round) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    team_name CONSTANT text := round.cursor ->> 'team';
    is_full CONSTANT boolean := cardinality(round.picked) >= round.wanted;
    teammate bigint;
BEGIN
    IF NOT (is_full OR queuety.saw_everything(round)) THEN
        RETURN round.cursor;
    END IF;
    SELECT w.id INTO teammate FROM queuety.worker w JOIN queuety.team_member m ON m.worker_id = w.id
    WHERE m.team = team_name AND w.asleep_since IS NOT NULL AND w.id <> answer_team.worker_id
    ORDER BY random() LIMIT 1;
    IF FOUND THEN
        PERFORM pg_notify('queuety_team', CASE WHEN is_full
            THEN json_build_object('ticket', 'from ' || pg_current_xact_id(), 'first',
                json_build_object(team_name, CASE WHEN cardinality(round.picked) > 1 THEN 0 ELSE teammate END))
            ELSE json_build_object('answers', left(round.cursor ->> 'answers', 100), 'team', team_name,
                'sender', worker_id, 'at', extract(epoch FROM round.at),
                'due_at', extract(epoch FROM nullif(round.wake_at, 'infinity')), 'blocked', round.is_blocked)
        END::text);
    END IF;
    RETURN round.cursor - 'answers';
END $$;
