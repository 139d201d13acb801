"""The dashboard's queries read a bounded number of rows, whatever the planner believes."""

from tests.apps.dashboard import store_history
from tests.support.figures import dispatch_for_tenants, spread_out, store_finished

ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(c.oid)) FROM pg_class c
    WHERE c.relnamespace = 'queuety'::regnamespace"""


def test_no_call_reads_the_whole_history(db):
    store_history(db, 5, "buried", queue="rare", error="Boom")
    store_history(db, 30_000, "buried", error="Boom")
    store_history(db, 30_000, "completed")

    for statistics in ("SELECT", "ANALYZE"):
        db.execute(statistics)
        for call, most in [
            ("dashboard_buried(NULL, NULL, 0)", 41_000),
            ("dashboard_buried_groups(NULL)", 11_000),
            ("dashboard_buried_groups('rare')", 100),
            ("dashboard_buried_jobs('default', 'absent', NULL, 15000, 50)", 11_000),
            ("dashboard_jobs('{1, 50000}')", 100),
        ]:
            db.execute("DISCARD PLANS")
            with db.connection.transaction():
                before = db.value(ROWS_READ)
                db.execute(f"SELECT queuety.{call}")
                read = db.value(ROWS_READ) - before
                assert 0 < read < most, (call, statistics)


def most_read_of_one_table(db, call):
    query = """SELECT oid, pg_stat_get_xact_tuples_returned(oid) FROM pg_class
        WHERE relnamespace = 'queuety'::regnamespace"""
    with db.connection.transaction():
        before = dict(db.rows(query))
        db.execute(f"SELECT queuety.{call}")
        return max(read - before[table] for table, read in db.rows(query))


def test_the_figures_read_only_a_part_of_each_table(db):
    spread_out(db, "job")
    spread_out(db, "history", 50)
    store_finished(db, 220_000, error="'Boom'")
    dispatch_for_tenants(db, 20_000)

    for statistics in ("SELECT", "ANALYZE"):
        db.execute(statistics)
        db.execute("DISCARD PLANS")
        for call, most in [
            ("dashboard_completions(60, 60)", 65_000),
            ("dashboard_failures(60, 60, 6)", 140_000),
            ("find_limits()", 8_000),
            ("find_limits(most => 5)", 2_000),
        ]:
            assert 0 < most_read_of_one_table(db, call) < most, (call, statistics)
