"""The queue's tables in a publication, as for logical replication or change data capture."""

import pytest

from queuety_pg import DatabaseUnavailable, QueuetyError
from tests.support.database import SqlWorker
from tests.support.waiting import until


@pytest.fixture
def old_failure(app, db):
    """A job that failed once and completed long ago, in a database that publishes every table."""
    db.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    job_id = app.dispatch("h", backoff=[0])
    worker = SqlWorker(db, ["h"])
    worker.fail(*worker.claim())
    worker.complete(*worker.claim())
    db.execute("UPDATE queuety.history SET finished_at = now() - interval '8 days'")
    return job_id


def test_every_table_has_a_replica_identity(db):
    tables = db.rows("""
        SELECT relname, relreplident = 'f' OR pg_get_replica_identity_index(oid) IS NOT NULL
        FROM pg_class WHERE relnamespace = 'queuety'::regnamespace AND relkind = 'r'""")
    assert tables and [name for name, has_identity in tables if not has_identity] == []


def test_purge_works(app, db, old_failure):
    assert app.purge(0) == 1
    assert db.rows("TABLE queuety.failure") == []


def test_retention_works(app, db, old_failure, start_worker):
    start_worker("basic")
    until(lambda: app.get(old_failure) is None)
    assert db.rows("TABLE queuety.failure") == []


def test_a_refused_delete_is_no_outage_and_stops_no_job(app, db, old_failure, start_worker):
    db.execute("ALTER TABLE queuety.failure REPLICA IDENTITY NOTHING")
    with pytest.raises(QueuetyError, match=r"refused the call: .* replica identity") as refusal:
        app.purge(0)
    assert not isinstance(refusal.value, DatabaseUnavailable)

    worker = start_worker("basic")
    worker.wait_for_log("ERROR finished jobs are not being deleted: the database refused the call")
    db.wait_for(app.dispatch("noop"))
    worker.stop()
    assert "unavailable" not in worker.log and "reconnected" not in worker.log
