"""The dashboard's queries read a bounded number of rows, whatever the planner believes."""

from tests.apps.dashboard import store_history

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
            ("dashboard_activity(60, 60)", 60_000),  # of 90,000, failures included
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
