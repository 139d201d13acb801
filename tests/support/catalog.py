"""A database's schema as lines of text, so that two can be compared."""

import psycopg

_DESCRIPTION = """
    WITH ours (oid) AS (SELECT oid FROM pg_namespace WHERE nspname IN ('queuety', 'public')),
    relation AS (SELECT * FROM pg_class WHERE relnamespace IN (TABLE ours))
    SELECT concat_ws(' ', pg_get_functiondef(oid), proacl) FROM pg_proc
    WHERE pronamespace IN (TABLE ours)
    UNION ALL SELECT concat_ws(' ', oid::regclass, relkind, relreplident, reloptions, relacl,
        pg_get_indexdef(oid), pg_get_viewdef(oid)) FROM relation
    UNION ALL SELECT concat_ws(' ', attrelid::regclass, rank() OVER in_order, attname,
        format_type(atttypid, atttypmod), attnotnull, attidentity, pg_get_expr(adbin, adrelid))
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid IN (SELECT oid FROM relation) AND attnum > 0 AND NOT attisdropped
    WINDOW in_order AS (PARTITION BY attrelid ORDER BY attnum)
    UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid)) FROM pg_constraint
    WHERE connamespace IN (TABLE ours)
    UNION ALL SELECT concat_ws(' ', sequencename, start_value, increment_by, max_value, cache_size)
    FROM pg_sequences
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger
    UNION ALL SELECT i::text FROM queuety.installation i"""

_RIGHTS = """
    WITH ours (oid) AS (SELECT oid FROM pg_namespace WHERE nspname IN ('queuety', %s)),
    object (name, owner, acl) AS (
        SELECT nspname::text, nspowner, nspacl FROM pg_namespace
        WHERE oid IN (TABLE ours) AND nspname <> 'public'
        UNION ALL SELECT oid::regprocedure::text, proowner,
            coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE pronamespace IN (TABLE ours)
        UNION ALL SELECT oid::regclass::text, relowner, relacl FROM pg_class
        WHERE relnamespace IN (TABLE ours)
        UNION ALL SELECT concat(attrelid::regclass, '.', attname), relowner, attacl
        FROM pg_attribute JOIN pg_class c ON c.oid = attrelid WHERE relnamespace IN (TABLE ours))
    SELECT coalesce(rolname, 'PUBLIC')::text, privilege_type, name
    FROM object, aclexplode(acl) LEFT JOIN pg_roles r ON r.oid = grantee WHERE grantee <> owner"""


def describe_schema(dsn):
    with psycopg.connect(dsn) as connection:
        return sorted(line for (line,) in connection.execute(_DESCRIPTION))


def describe_rights(dsn, api_schema="public"):
    """What each role but the owner holds, as a set of (role, privilege, object)."""
    with psycopg.connect(dsn) as connection:
        return set(connection.execute(_RIGHTS, [api_schema]))
