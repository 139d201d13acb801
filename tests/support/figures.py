"""Jobs and failures for the figures to count, stored far faster than workers could make them."""


def store_finished(db, count, status="completed", queue="'default'", minutes_ago=0, **failure):
    """`queue`, and a failure's `handler` and `error`, are SQL expressions of the job's number n."""
    db.execute(
        f"""WITH stored AS (
            INSERT INTO queuety.history (id, available_at, created_at, finished_at, claim, priority,
                attempts, max_attempts, status, queue, handler, payload, last_error)
            SELECT nextval('queuety.job_id'), now(), now(),
                now() - %s * interval '1 min' - (%s - n) * interval '1 us', n, 0, 1, 1, %s, {queue},
                {failure.get("handler", "'charge'")}, '0', {failure.get("error", "NULL")}
            FROM generate_series(1, %s) n RETURNING *)
        INSERT INTO queuety.failure
        SELECT id, finished_at, 1, last_error, '', '' FROM stored WHERE last_error IS NOT NULL""",
        *(minutes_ago, count, status, count),
    )


def spread_out(db, table, percent_full=10):
    """Puts few rows on each new page, so that a small table has the pages of a big one."""
    db.execute(f"ALTER TABLE queuety.{table} SET (fillfactor = {percent_full})")


def dispatch_for_tenants(db, tenants, jobs_each=1, limit=1, handler="export"):
    db.execute(
        """SELECT queuety_dispatch_many(jsonb_agg(jsonb_build_object(
            'handler', %s::text, 'concurrency_group', 'tenant:' || n,
            'concurrency_limit', %s::int)))
        FROM generate_series(1, %s) n, generate_series(1, %s)""",
        *(handler, limit, tenants, jobs_each),
    )
