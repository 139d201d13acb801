-- Work that a call has put off, because there was too much of it or its rows were locked: edges to
-- settle (flow/settling.sql), counts to add to batches (flow/batches.sql), gates to open
-- (lanes/reopening.sql), lanes to carry over (lanes/carry_over.sql) and jobs that have expired
-- (worker/expiring.sql). Every exchange does a step of it, and tells its worker when to come back for the next.

-- Another worker's lock lasts for milliseconds and a user's may last for hours, so the pauses grow. They
-- reach half a second if a few rows were locked, and half a minute if a whole step of 1,000 was.
CREATE OR REPLACE FUNCTION queuety.next_try_at(tries int, locked_rows bigint = 0) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT statement_timestamp()
        + interval '1 ms' * (2 ^ least(tries, 9) - 1 + 2 ^ least(tries, 6) * (locked_rows / 2))
$$;

-- When the next step is due, or NULL if nothing is left. A new edge that is locked does not count:
-- another worker is at it, or a user is deleting it. Work on gates and lanes counts only once it is
-- due, since what is put off there is only a precaution, and `flush` should not wait for it.
CREATE OR REPLACE FUNCTION queuety.deferred_work_due_at() RETURNS timestamptz
LANGUAGE plpgsql AS $$
BEGIN
    RETURN least(
        (SELECT statement_timestamp() FROM queuety.dependency d WHERE d.state = 'new'
         ORDER BY d.parent_id LIMIT 1 FOR UPDATE SKIP LOCKED),
        (SELECT min(r.due_at) FROM queuety.edge_range r),
        (SELECT min(c.due_at) FROM queuety.batch_change c),
        (SELECT statement_timestamp() FROM queuety.due_reopenings(1) LIMIT 1),
        (SELECT statement_timestamp() FROM queuety.carry_over c
         WHERE c.is_only_row AND c.due_at <= statement_timestamp()),
        (SELECT * FROM queuety.next_expiry_step()));
END $$;

-- Does one step, if one is due. Returns when the next is.
CREATE OR REPLACE FUNCTION queuety.do_deferred_work() RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    began CONSTANT timestamptz := clock_timestamp();
    due_at CONSTANT timestamptz := queuety.deferred_work_due_at();
BEGIN
    IF due_at IS NULL OR due_at > statement_timestamp() THEN
        -- A slow look may have passed the dead entries of many deadlines. A step moves the sweep beyond them.
        IF due_at IS NULL AND clock_timestamp() > began + '5 ms' THEN
            PERFORM queuety.expire_jobs(spares_claim => true);
        END IF;
        RETURN due_at;
    END IF;
    PERFORM queuety.expire_jobs(spares_claim => true) FROM queuety.next_expiry_step() step_at
    WHERE step_at <= statement_timestamp();
    PERFORM queuety.settle_some_edges();
    PERFORM queuety.apply_batch_changes();
    PERFORM queuety.reopen_gates();
    PERFORM queuety.carry_over_lanes();
    RETURN queuety.deferred_work_due_at();
END $$;

-- An exchange of version 0.1 that is under way when an upgrade commits calls this.
CREATE OR REPLACE FUNCTION queuety.settle_new_edges() RETURNS boolean
LANGUAGE sql AS $$
    SELECT queuety.do_deferred_work() IS NULL
$$;
