-- What PostgreSQL knows of the dead rows in the job table, and of what holds back VACUUM or retention.
-- Another role's session shows no start time unless the schema's owner has pg_read_all_stats.
CREATE OR REPLACE FUNCTION queuety.vacuum_health() RETURNS jsonb
LANGUAGE sql AS $$
    SELECT jsonb_build_object(
        'live_rows', t.n_live_tup, 'dead_rows', t.n_dead_tup,
        'autovacuum', current_setting('autovacuum')::boolean,
        'retention_holder', (
            SELECT jsonb_build_object('pid', h.pid, 'seconds', extract(epoch FROM clock_timestamp() - h.began_at))
            FROM queuety.retention_holders() h ORDER BY h.began_at LIMIT 1),
        'oldest_snapshot', (
            SELECT to_jsonb(oldest) FROM (
                SELECT 'session' AS kind, a.pid::text AS name,
                    greatest(age(a.backend_xmin), age(a.backend_xid)) AS transactions,
                    extract(epoch FROM clock_timestamp() - a.xact_start) AS seconds
                FROM pg_stat_activity a
                WHERE a.pid <> pg_backend_pid() AND coalesce(a.datname = current_database(), true)
                    AND a.backend_type IS DISTINCT FROM 'autovacuum worker'
                UNION ALL
                SELECT 'replication slot', s.slot_name, age(s.xmin), NULL FROM pg_replication_slots s
                UNION ALL
                SELECT 'prepared transaction', p.gid, age(p.transaction),
                    extract(epoch FROM clock_timestamp() - p.prepared)
                FROM pg_prepared_xacts p WHERE p.database = current_database()
            ) oldest WHERE transactions IS NOT NULL
            ORDER BY transactions DESC, seconds DESC NULLS LAST LIMIT 1))
    FROM pg_stat_all_tables t WHERE t.relid = 'queuety.job'::regclass
$$;
