"""Tracked batches."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.apps.jobs import Step
from tests.support.database import SqlWorker

ONE_TRY = {"handler": "h", "max_attempts": 1}


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


def tracked(app, jobs):
    return app.create_batch(jobs).then("then").catch("catch").finally_("finally")


def callbacks(db):
    query = (
        "SELECT handler FROM queuety_jobs WHERE handler IN ('then', 'catch', 'finally') ORDER BY id"
    )
    return [row.handler for row in db.rows(query)]


def test_progress_and_the_callbacks_of_a_success(app, db, worker):
    batch_id = tracked(app, ["h"] * 4).dispatch()
    ids = worker.claim(4)
    worker.complete(*ids[:3])
    batch = app.get_batch(batch_id)
    assert (batch.pending, batch.completed, batch.progress, callbacks(db)) == (1, 3, 0.75, [])
    worker.complete(ids[3])
    assert callbacks(db) == ["then", "finally"] and app.get_batch(batch_id).finished_at


@pytest.mark.parametrize(
    ("allowed", "expected"), [(False, ["catch", "finally"]), (True, ["catch", "then", "finally"])]
)
def test_catch_comes_with_the_first_burial_and_each_callback_once(
    app, db, worker, allowed, expected
):
    tracked(app, [ONE_TRY] * 3).allow_failures(allowed).dispatch()
    ids = worker.claim(3)
    worker.fail(ids[0])
    assert callbacks(db) == ["catch"]
    worker.fail(ids[1])
    worker.complete(ids[2])
    assert callbacks(db) == expected

    app.retry_buried()
    worker.complete(*worker.claim(3))
    assert sorted(callbacks(db)) == ["catch", "finally", "then"]


def test_cancelling_stops_the_members_and_runs_only_finally(app, db, worker):
    batch_id = tracked(app, ["h"] * 3).allow_failures().dispatch()
    outsider = app.dispatch("h")
    [running] = worker.claim()
    assert app.cancel_batch(batch_id) and not app.cancel_batch(batch_id)
    assert (app.get_batch(batch_id).cancelled, callbacks(db)) == (2, [])
    worker.complete(running)
    assert (app.get_batch(batch_id).cancelled, callbacks(db)) == (3, ["finally"])
    assert worker.claim(10) == [outsider]


def test_an_empty_batch_finishes_at_once(app, db):
    assert app.get_batch(tracked(app, []).dispatch()).progress == 1
    assert callbacks(db) == ["then", "finally"]


def test_sql_makes_batches_too_and_checks_callbacks_first(db, worker):
    create = "SELECT queuety_create_batch(%s, %s, name => 'nightly')"
    with pytest.raises(psycopg.Error, match=r'callback "then": priority must be'):
        db.execute(create, Jsonb([ONE_TRY]), Jsonb({"then": {"handler": "then", "priority": 9}}))
    batch_id = db.value(create, Jsonb([ONE_TRY]), Jsonb({"then": {"handler": "then"}}))
    worker.complete(*worker.claim(10))
    assert db.rows("SELECT name, completed FROM queuety_batches") == [("nightly", 1)]
    assert db.value("SELECT payload FROM queuety_jobs WHERE handler = 'then'") == {
        "batch_id": batch_id
    }


def test_workers_that_share_batches_enqueue_each_callback_once(app, flush, journal):
    ids = [
        app.create_batch([Step("member")] * 200).then(Step("then")).finally_("report").dispatch()
        for _ in range(10)
    ]
    flush("jobs", "--workers", 3)
    assert sorted(step.batch for step in journal.entries("step", name="then")) == ids
    assert sorted(entry.payload["batch_id"] for entry in journal.entries("reported")) == ids
    assert {app.get_batch(id).completed for id in ids} == {200}
