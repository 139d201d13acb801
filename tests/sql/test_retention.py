"""Deleting finished jobs, by hand and by age."""

import pytest

from queuety_pg import InvalidInput
from tests.support.database import SqlWorker
from tests.support.waiting import until


@pytest.fixture
def jobs(app, db):
    """One job of each status, finished eight days ago where it has finished."""
    statuses = ["completed", "buried", "processing", "cancelled", "pending"]
    ids = app.batch([{"handler": "h", "max_attempts": 1}] * 5)
    worker = SqlWorker(db, ["h"])
    worker.claim(3)
    worker.complete(ids[0])
    worker.fail(ids[1])
    app.cancel(ids[3])
    db.execute("UPDATE queuety.history SET finished_at = now() - interval '8 days'")
    return dict(zip(statuses, ids, strict=True))


def remaining(app):
    return {status for status, count in app.stats().items() if count}


def test_purge_goes_by_age_status_and_queue(app, db, jobs):
    assert app.purge(9 * 86400) == app.purge(0, queue="other") == 0
    assert app.purge(7 * 86400) == 2
    assert remaining(app) == {"pending", "processing", "buried"}
    assert app.purge(0, status="buried") == 1
    assert db.value("SELECT count(*) FROM queuety.failure") == 0
    with pytest.raises(InvalidInput, match="completed, cancelled or buried"):
        app.purge(0, status="pending")


def test_workers_delete_after_seven_days_and_keep_buried_jobs(app, jobs, start_worker):
    recent = app.dispatch("h")
    app.cancel(recent)
    start_worker("basic", "--queue", "other")
    until(lambda: app.get(jobs["completed"]) is None)
    assert app.get(jobs["cancelled"]) is None
    assert app.get(jobs["buried"]) and app.get(recent)


def test_retention_changes_only_where_it_is_set(app, db, jobs, flush):
    flush("basic", "--queue", "other", QUEUETY_RETENTION_DAYS=30)
    flush("basic", "--queue", "other")
    db.execute("SELECT queuety.maintain()")
    assert db.value("SELECT retention FROM queuety.installation").days == 30
    assert app.get(jobs["completed"])
