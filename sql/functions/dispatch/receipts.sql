-- Finding out later whether a dispatch was rolled back, so that a client can make it exactly once.
--
-- Looking for the job would not do, because retention deletes finished jobs. A receipt names the
-- subtransaction that dispatched instead, and PostgreSQL remembers how that ended. Making one writes
-- nothing.

-- Transaction ids mean nothing in another cluster. This tells one installation from another, and is
-- the same on a standby.
CREATE OR REPLACE FUNCTION queuety.receipt_issuer() RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT concat_ws(' ', 'queuety.job'::regclass::oid, d.oid, d.datname)
    FROM pg_database d WHERE d.datname = current_database()
$$;

-- The receipt for a job, or a batch, that this very statement has dispatched.
CREATE OR REPLACE FUNCTION queuety.receipt_for(id bigint, is_batch boolean) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    top CONSTANT xid8 := pg_current_xact_id();
    writer xid;
BEGIN
    IF is_batch THEN
        SELECT b.xmin INTO writer FROM queuety.batch b WHERE b.id = receipt_for.id;
    ELSE
        SELECT j.xmin INTO writer FROM queuety.job j
        WHERE j.id = receipt_for.id AND (j.unique_key IS NULL OR j.xmin = top::xid);
    END IF;
    -- A unique dispatch may have returned a twin that somebody else wrote. Each open subtransaction
    -- holds a lock on its own id, and the innermost has the newest. That is slower to look up.
    IF writer IS NULL THEN
        SELECT l.transactionid INTO writer FROM pg_locks l
        WHERE l.locktype = 'transactionid' AND l.pid = pg_backend_pid()
        ORDER BY age(l.transactionid) LIMIT 1;
    END IF;
    -- A row has only the low 32 bits of the id, which is never before its top-level transaction's.
    RETURN jsonb_build_object('id', id, 'issuer', queuety.receipt_issuer(), 'top', top::text, 'writer',
        (top::text::bigint + ((writer::text::bigint - top::text::bigint) & 4294967295))::text);
END $$;

-- NULL if that is still up to another transaction after `patience`. The wait is for a session whose
-- client has just gone, which takes a moment to roll back.
CREATE OR REPLACE FUNCTION queuety.was_rolled_back(receipt jsonb, patience interval) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    deadline CONSTANT timestamptz := clock_timestamp() + patience;
    status text;
BEGIN
    IF receipt ->> 'issuer' <> queuety.receipt_issuer() THEN
        RETURN NULL;
    END IF;
    LOOP
        status := pg_xact_status((receipt ->> 'writer')::xid8);
        IF status IS DISTINCT FROM 'in progress' THEN
            RETURN status IS NOT DISTINCT FROM 'aborted';
        ELSIF (receipt ->> 'top')::xid8 = pg_current_xact_id_if_assigned() THEN
            RETURN false;
        ELSIF clock_timestamp() >= deadline THEN
            RETURN NULL;
        END IF;
        PERFORM pg_sleep(0.01);
    END LOOP;
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN true;  -- the id is in the future, so a crash or a failover has lost its transaction
END $$;
