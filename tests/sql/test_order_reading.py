"""What inspect, status, doctor and the dashboard say about lines."""

import json

import pytest

from tests.apps.dashboard import Visitor
from tests.support.database import SqlWorker

ORDERED = {"handler": "h", "order_key": "k"}


def inspect(db, job_id):
    return db.value("SELECT queuety.inspect(%s)", job_id)


def bury(worker, job_id):
    assert worker.claim(10) == [job_id]
    worker.report(job_id, "buried", error={})


@pytest.mark.parametrize("placed", [0, 2, 5])
def test_inspect_names_the_job_in_front_whether_or_not_a_worker_has_run(app, db, placed):
    worker = SqlWorker(db, ["h"])
    ids = app.batch([ORDERED] * placed)
    worker.exchange()
    ids += app.batch([ORDERED] * (5 - placed))
    assert [inspect(db, id).get("job_in_front") for id in ids] == [None, *ids[:-1]]

    app.cancel(ids[0])
    app.cancel(ids[3])
    assert inspect(db, ids[1])["waiting_because"] == []
    assert inspect(db, ids[4])["waiting_because"] == [
        f"behind job {ids[2]} in the line of order key k",
        f"job {ids[1]} is first in that line, and is pending",
    ]


def test_the_first_jobs_of_lines_are_due_and_unserved_before_any_worker_has_run(app, db):
    app.batch([ORDERED, ORDERED, {**ORDERED, "order_key": "b"}])
    app.batch([{**ORDERED, "order_key": "c", "delay": 3600}, {**ORDERED, "order_key": "c"}])
    before = db.value("SELECT queuety.overview()")
    SqlWorker(db, ["other"]).exchange()
    for state in (before, db.value("SELECT queuety.overview()")):
        [queue] = state["queues"]
        assert (queue["pending"], queue["due"], queue["estimated"]) == (5, 2, [])
        assert queue["oldest_due_seconds"] > 0
        assert state["unserved"] == [{"queue": "default", "handler": "h"}]


def test_a_held_line_is_pointed_out_until_its_job_is_retried(app, db, command):
    worker, visitor = SqlWorker(db, ["h"]), Visitor(app)
    first, second = app.batch([ORDERED] * 2)
    bury(worker, first)
    bury(worker, app.dispatch("h", order_key="free", on_burial="continue"))

    held = f"Buried jobs of queue default hold order keys: k (job {first})"
    assert f"{held}.\n" in command("status") and f"{held}\n" in command("doctor")
    assert json.loads(command("status", "--json", "--queue", "other"))["held_lines"] == []
    assert "it holds the line of order key k" in command("inspect", first)
    assert f"job {first} is buried, and holds that line" in command("inspect", second)
    assert f"Buried job {first} holds the line of order key k" in visitor.read("/")
    assert "No other job with order key k starts" in visitor.read(f"/jobs/{first}")
    assert f"behind job {first}" in visitor.read(f"/jobs/{second}")

    app.retry(first)
    assert "order key" not in command("status") + command("doctor") + visitor.read("/")


def test_many_held_lines_are_counted(app, db, command):
    worker = SqlWorker(db, ["h"])
    app.batch([{**ORDERED, "order_key": str(n)} for n in range(8)])
    for job_id in worker.claim(10):
        worker.report(job_id, "buried", error={})
    assert "4 (job 5), and 3 more." in command("status")
    assert "Buried jobs hold 3 more lines on default" in Visitor(app).read("/")


@pytest.mark.parametrize("is_placed", [True, False])
def test_a_cycle_through_two_lines_is_named(app, db, command, is_placed):
    worker = SqlWorker(db, ["h"])
    retried = app.dispatch("h", order_key="a", on_burial="continue")
    bury(worker, retried)
    child = app.dispatch("h", order_key="b", after=retried)
    parent = app.batch([{**ORDERED, "order_key": "b"}] * 3000)[-1]
    first = app.dispatch("h", order_key="a", after=parent)
    app.retry(retried)
    behind = app.dispatch("h", order_key="a")
    for _ in range(5 * is_placed):
        assert worker.claim(10) == []

    cycle = "cycle of waiting: job " + " waits for ".join(
        map(str, [retried, first, parent, child, retried])
    )
    for job_id in (retried, child, behind):
        assert cycle in inspect(db, job_id)["waiting_because"]
    assert command("doctor", status=1).count(cycle) == 1
    assert command("status").count(cycle) == 1
    app.cancel(first)
    assert db.value("SELECT queuety.waiting_cycles()") == []
    assert json.loads(command("status", "--json"))["cycles"] == []


@pytest.mark.parametrize("is_placed", [True, False])
def test_a_retry_that_goes_ahead_of_its_child_is_no_cycle(app, db, is_placed):
    worker = SqlWorker(db, ["h"])
    retried, delayed = app.batch([{**ORDERED, "on_burial": "continue"}, {**ORDERED, "delay": 3600}])
    app.dispatch("h", order_key="k", after=retried)
    bury(worker, retried)
    app.retry(retried)
    if is_placed:
        worker.exchange()
    assert inspect(db, retried)["job_in_front"] == delayed
    assert db.value("SELECT queuety.waiting_cycles()") == []


def test_status_does_not_walk_along_the_line_of_a_retried_job(app, db):
    worker = SqlWorker(db, ["h"])
    retried = app.dispatch("h", order_key="k", on_burial="continue")
    app.dispatch("h", after=retried)
    bury(worker, retried)
    app.batch([{**ORDERED, "delay": 3600}] * 500)
    app.retry(retried)
    worker.exchange()
    scans = "SELECT pg_stat_get_xact_numscans('queuety.line_entry_in_order'::regclass)"
    with db.connection.transaction():
        before = db.value(scans)
        assert db.value("SELECT queuety.waiting_cycles(is_thorough => false)") == []
        assert 0 < db.value(scans) - before < 10
