-- Telling workers that running jobs have given up their places in groups and budgets.

-- The arrays have the held_group values and queues of those jobs. `groups` may be NULL.
CREATE OR REPLACE FUNCTION queuety.free_places(groups text[], queues text[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF groups <> '{}' THEN
        PERFORM queuety.reopen_groups(groups);
    END IF;
    PERFORM queuety.announce_room() WHERE groups <> '{}' OR EXISTS (
        SELECT FROM queuety.budget b WHERE b.kind = 'queue' AND b.name = ANY (queues));
END $$;
