-- Waking one idle worker instead of all. Workers with the same queues, handlers and step support can claim
-- the same jobs, so one claim speaks for all of them. Those that opt in form a team.
--
-- Every worker still gets every notification. Just before it, on the channel queuety_team, comes a
-- ticket that names the member of each team who is to claim first. The others wait a moment for its
-- answer (worker/team_answers.sql), and claim if none comes. So a wake-up is never lost, whatever has
-- become of the one that was named.

-- Records a notification of this transaction, and returns true if it is sure to be the first of its kind.
-- PostgreSQL drops a repeat, so a ticket for one would seem to replace the next transaction's notification.
CREATE OR REPLACE FUNCTION queuety.note_notification(channel text, payload text) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    item CONSTANT text := '<' || hashtext(channel || payload) || '>';
    sent CONSTANT text := coalesce(current_setting('queuety.notified', true), '');
BEGIN
    RETURN CASE WHEN length(sent) >= 4000 OR strpos(sent, item) > 0 THEN false
        ELSE set_config('queuety.notified', sent || item, true) IS NOT NULL END;
END $$;

-- Notifies the workers of a queue, or all if it is NULL. The worker `sender` knows already, and so
-- does covered_team.
CREATE OR REPLACE FUNCTION queuety.notify_with_ticket(
    channel text, queue_name text, sender bigint = NULL, covered_team text = NULL
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    payload CONSTANT text := coalesce(queue_name, '');
    ticket CONSTANT bigint := hashtextextended(channel || payload, pg_current_xact_id()::text::bigint);
    firsts json;
BEGIN
    IF NOT queuety.note_notification(channel, payload) THEN
        PERFORM pg_notify(channel, payload);
        RETURN;
    END IF;
    -- At a higher level, reading the workers could cause a user a serialization failure.
    IF current_setting('transaction_isolation') = 'read committed' THEN
        SELECT json_object_agg(t.team, t.first) INTO firsts FROM (
            SELECT m.team, (array_agg(w.id ORDER BY hashint8extended(w.id, ticket)))[1] AS first
            FROM queuety.worker w JOIN queuety.team_member m ON m.worker_id = w.id
            WHERE queuety.is_waiting_for(w, queue_name) AND w.id IS DISTINCT FROM sender
                AND m.team IS DISTINCT FROM covered_team
            GROUP BY m.team HAVING count(*) > 1 LIMIT 100) t;  -- a payload holds 8,000 bytes
    END IF;
    IF firsts IS NOT NULL OR sender IS NOT NULL THEN
        PERFORM pg_notify('queuety_team', json_strip_nulls(json_build_object(
            'ticket', ticket::text, 'first', firsts, 'replaces', ARRAY[channel, payload],
            'sender', sender, 'covered_team', covered_team))::text);
    END IF;
    PERFORM pg_notify(channel, payload);
END $$;

CREATE OR REPLACE FUNCTION queuety.is_waiting_for(worker queuety.worker, queue_name text) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT worker.asleep_since IS NOT NULL
        AND (worker.queues IS NULL OR queue_name IS NULL OR queue_name = ANY (worker.queues))
$$;
