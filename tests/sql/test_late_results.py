"""A job that completes in its handler's transaction, and reports its result afterwards."""

import pytest
from psycopg.types.json import Jsonb

from queuety_pg import WaitTimeout
from tests.support.database import SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


@pytest.fixture
def committed(app, db, worker):
    """It has a batch with a callback, a child from before its commit and one from after it."""
    app.create_batch(["h"]).then("follower").dispatch()
    [job_id] = worker.claim()
    app.dispatch("follower", after=job_id)
    db.execute("SELECT queuety.complete_before_result(%s, %s)", job_id, worker.claims[job_id])
    app.dispatch("follower", after=job_id)
    worker.exchange()
    return job_id


def followers(db):
    return len(SqlWorker(db, ["follower"]).claim(5))


def result_state(db, job_id):
    state = db.value("SELECT queuety.get_result(%s)", job_id)
    return state["value"], state["loss"]


def test_its_followers_wait_for_the_result(app, db, worker, committed):
    assert db.job(committed).status == "completed" and followers(db) == 0
    with pytest.raises(WaitTimeout, match="without its result"):
        app.wait(committed, 0)
    assert app.purge(0) == 0

    report = "SELECT queuety.complete_many(ARRAY[%s::bigint], ARRAY[%s::bigint], results => %s)"
    for _ in range(2):
        db.execute(report, committed, worker.claims[committed], Jsonb({committed: 42}))
    assert (app.wait(committed, 0), followers(db)) == (42, 3)
    assert result_state(db, committed) == (42, None) and app.get_batch(1).completed == 1


@pytest.mark.parametrize("ending", ["raises", "dies", "goes silent", "is forgotten"])
def test_without_a_result_it_stays_complete_and_they_go_on(app, db, worker, committed, ending):
    if ending == "raises":
        worker.fail(committed)
    elif ending == "dies":
        db.execute("SELECT queuety.retire_worker(%s, ARRAY[%s::bigint])", worker.id, committed)
    elif ending == "goes silent":
        worker.go_silent()
        app.recover()
    else:
        db.execute("SELECT queuety.reconcile(%s, '{}')", worker.id)
    assert (app.wait(committed, 0), followers(db)) == (None, 3)
    assert result_state(db, committed) == (None, "interrupted")
    assert app.purge(0) == 1 and db.rows("TABLE queuety.missing_result") == []
