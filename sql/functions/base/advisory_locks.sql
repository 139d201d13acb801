-- The advisory locks. They leave no state behind, so a crash cannot leave one held.
--
-- Each group, rate window, queue budget and worker has a lock whose key is a hash of its kind and
-- name. So have 32 shares of the lanes, for adding one to the directory. Six more have the two-part
-- key (1903519097, n), which applications are unlikely to use:
--   1  An installer is at work, or a grant is being changed (install.sql, api/granted_roles.sql).
--   2  A dispatch that found no worker asleep has yet to commit (base/waking.sql).
--   3  Declarations are being applied (publish/declarations.sql).
--   4  A worker is moving a sweep on (base/sweeps.sql).
--   5  A worker is applying changes to the lines of order keys (order/advancing.sql).
--   6  A worker is cancelling expired jobs (worker/expiring.sql).
--
-- A transaction that has dispatched a child shares a lock whose key has 1903519098 as its high half, and
-- the second in which it began as its low half (admin/retention.sql).

CREATE OR REPLACE FUNCTION queuety.limit_lock_key(kind text, name text) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(kind || ' ' || name, 1903519097)
$$;

-- A claim never waits for the lock of a group, a window or a budget, so claims cannot deadlock with
-- each other. A dispatch never takes one. A NULL name stands for no limit, and always succeeds.
CREATE OR REPLACE FUNCTION queuety.try_lock_limit(kind text, name text) RETURNS boolean
LANGUAGE sql AS $$
    SELECT coalesce(pg_try_advisory_xact_lock(queuety.limit_lock_key(kind, name)), true)
$$;
