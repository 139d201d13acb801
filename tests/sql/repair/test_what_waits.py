"""Jobs that waited for the one that an operator has dealt with."""

import pytest

from tests.support.database import SqlWorker


@pytest.mark.parametrize("is_buried", [False, True])
def test_a_skipped_job_s_child_is_due_before_any_worker_has_seen_it(app, db, do, bury, is_buried):
    """An autoscaler would otherwise never start a worker for it."""
    parent = bury(app.dispatch("h")) if is_buried else app.dispatch("h", delay=3600)
    app.dispatch("h", after=parent)
    do("skip", parent)
    assert db.value("SELECT sum(due) FROM queuety_backlog") == 1


def test_a_pause_frees_the_room_that_its_queue_s_jobs_had_reserved(app, db):
    worker = SqlWorker(db, ["h"], queues=None)
    window = {"rate_key": "r", "rate_limit": (3, 3600)}
    first = app.dispatch("h", **window)
    assert worker.claim(10) == [first]
    app.dispatch("h", queue="costly", priority=1, rate_cost=3, **window)
    assert worker.claim(10) == []
    cheap = app.dispatch("h", **window)
    assert worker.claim(10) == []
    db.execute("UPDATE queuety.gate SET opens_at = now() + '1 min'")  # as after a long wait
    db.execute("SELECT queuety_pause('costly')")
    assert worker.claim(10) == [cheap]
