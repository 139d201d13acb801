-- Entering in the directory the limited jobs that were dispatched before there was one. The upgrade
-- leaves that to workers, as deferred work, so that it holds its locks no longer for a large backlog.
--
-- A lap walks the index of ready jobs, lane by lane. Transactions that were open during the upgrade may
-- commit more such jobs at any time, so laps go on until all of those have ended. They then take at
-- most a twentieth of one worker's time.

CREATE OR REPLACE FUNCTION queuety.carry_over_lanes() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
    now CONSTANT pg_snapshot := pg_current_snapshot();
    state queuety.carry_over;
    head record;
    missed bigint[] := '{}';
BEGIN
    SELECT * INTO state FROM queuety.carry_over c WHERE c.due_at <= began FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    ELSIF state.queue = '' AND state.laps > 0 THEN
        -- By the second lap, any call that was under way has its transaction id. An id in the future
        -- is from another cluster, whose dump was restored here.
        state.next_xid := coalesce(state.next_xid, pg_current_xact_id());
        state.is_last_lap := state.next_xid < pg_snapshot_xmin(now) OR state.next_xid > pg_current_xact_id();
    END IF;

    FOR step IN 1 .. 1000 LOOP
        SELECT j.queue, j.priority, j.lane, j.available_at, j.id INTO head FROM queuety.job j
        WHERE j.claim IS NULL AND j.waiting_for = 0
            AND (j.queue, j.priority, j.lane) > (state.queue, state.priority, state.lane)
        ORDER BY j.queue, j.priority, j.lane, j.available_at, j.id LIMIT 1;
        EXIT WHEN NOT FOUND;
        state.queue := head.queue;
        state.priority := head.priority;
        state.lane := CASE WHEN head.lane < 0 THEN head.lane ELSE 9223372036854775807 END;
        IF head.lane < 0 AND NOT EXISTS (
            SELECT FROM queuety.find_lane(head.queue, head.priority, head.lane) l
            WHERE NOT queuety.is_missed_by(head.available_at, head.id, l.turn_at, l.first_at, l.first_id)
                AND state.laps > 0 AND NOT state.is_last_lap)
        THEN
            missed := missed || head.id;
        END IF;
    END LOOP;
    PERFORM queuety.note_arrivals(missed), queuety.announce(NULL) WHERE missed <> '{}';

    state.spent := state.spent + (clock_timestamp() - began);
    IF head.id IS NULL THEN
        state.due_at := clock_timestamp() + greatest(20 * state.spent, '1 s');
        state.spent := '0';
        state.laps := state.laps + 1;
        state.queue := '';
    END IF;
    DELETE FROM queuety.carry_over c WHERE c.is_only_row;
    INSERT INTO queuety.carry_over SELECT (state).* WHERE head.id IS NOT NULL OR NOT state.is_last_lap;
END $$;
