"""Stopping a running job: for its time limit, or because it was cancelled."""

import pytest

from tests.support.processes import is_gone
from tests.support.waiting import SHORT_LIMIT, until

INTERRUPTIBLE = [
    ("hang", "python_loop"),
    ("hang", "swallow_and_return"),
    ("hang_async", "coroutine"),
]
STUBBORN = [
    *(("hang", how) for how in ("sleep", "silent_socket", "gil", "catch_all")),
    ("hang_async", "blocks_its_loop"),
]


def start_beside_neighbours(app, start_worker, journal):
    neighbours = app.batch({"handler": h, "max_attempts": 1} for h in ("gated", "gated_async"))
    worker = start_worker("stubborn", "--concurrency", 3, "--shutdown-grace", 0.2)
    return worker, neighbours, journal.wait_for("started", 2)[0].pid


@pytest.mark.parametrize(("handler", "how"), INTERRUPTIBLE + STUBBORN)
def test_an_overrun_fails_the_attempt_and_costs_its_neighbours_nothing(
    app, db, start_worker, journal, handler, how
):
    worker, neighbours, pid = start_beside_neighbours(app, start_worker, journal)
    job_id = app.dispatch(handler, how, timeout=SHORT_LIMIT, backoff=[0])

    # The second attempt would fail if the first one's code still held its lock.
    assert db.wait_for(job_id).attempts == 2
    assert db.rows("SELECT job_id, error_type FROM queuety.failure") == [(job_id, "JobTimeout")]
    journal.open_gate("main")
    assert [db.wait_for(id).attempts for id in neighbours] == [1, 1]
    until(lambda: len(worker.children()) == 1)
    assert is_gone(pid) == ((handler, how) in STUBBORN)


@pytest.mark.parametrize(
    ("handler", "how"), [("hang", "python_loop"), ("hang_async", "coroutine"), *STUBBORN[1:3]]
)
def test_cancel_stops_a_running_job(app, db, start_worker, journal, handler, how):
    _, neighbours, _ = start_beside_neighbours(app, start_worker, journal)
    job_id = app.dispatch(handler, how)
    child = app.dispatch("noop", after=job_id)
    journal.wait_for("started", id=job_id)
    assert app.cancel(job_id)
    db.wait_for(job_id, "cancelled")
    db.wait_for(child, "cancelled")
    journal.open_gate("main")
    assert [db.wait_for(id).attempts for id in neighbours] == [1, 1]
    assert len(journal.entries("started", id=job_id)) == 1 and not app.cancel(job_id)


def test_each_source_of_a_limit_is_enforced_and_the_traceback_shows_where(app, db, flush):
    expected = {
        app.dispatch("spin"): (0.6, "python_loop"),
        app.dispatch("own_limit"): (0.3, "doze"),
        app.dispatch("own_limit", timeout=0.2): (0.2, "doze"),
        app.dispatch("wrapped"): (0.4, "doze"),
        app.dispatch("tests.apps.stubborn.Limited"): (0.25, "doze"),
    }
    flush("stubborn", QUEUETY_MAX_EXECUTION_TIME=0.6)
    tracebacks = dict(db.rows("SELECT job_id, traceback FROM queuety.failure"))
    for job_id, (limit, function) in expected.items():
        assert db.job(job_id).last_error == f"JobTimeout: the job ran past its limit of {limit} s"
        assert f"in {function}" in tracebacks[job_id]


def test_an_overdue_job_keeps_its_slot_until_its_code_has_stopped(app, db, start_worker, journal):
    group = {"concurrency_group": "g", "concurrency_limit": 1}
    stuck = app.dispatch("hang", "sleep", timeout=SHORT_LIMIT, max_attempts=1, **group)
    start_worker("stubborn")
    journal.wait_for("started")
    following = app.dispatch("echo", **group)
    # One statement, so that both are seen at the moment at which the overrun is first on record.
    statuses = """SELECT stuck.status, following.status AS next_status
        FROM queuety_jobs stuck, queuety_jobs following
        WHERE stuck.id = %s AND following.id = %s AND stuck.last_error IS NOT NULL"""
    assert until(lambda: db.rows(statuses, stuck, following)) == [("processing", "pending")]
    db.wait_for(following)
    assert is_gone(journal.entries("started")[0].pid) and db.job(stuck).status == "buried"


def test_a_program_that_the_handler_started_is_killed_with_it(app, db, start_worker, journal):
    job_id = app.dispatch("hang", "program", timeout=2 * SHORT_LIMIT, backoff=[0])
    start_worker("stubborn")
    db.wait_for(job_id)
    assert is_gone(journal.entries("program")[0].program)
