"""Middleware, around sync and async jobs."""

import pytest

from queuety_pg import Queuety
from queuety_pg.testing import drain
from tests.apps.middleware import Wrapped, WrappedAsync
from tests.support.waiting import until

BOTH = (Wrapped, WrappedAsync)


def states(app, ids):
    return sorted((job.status, job.attempts) for job in map(app.get, ids))


def test_the_first_listed_is_outermost_and_the_apps_wraps_all(app, flush, journal):
    ids = app.batch([*(cls("layers") for cls in BOTH), ("plain", "done")])
    flush("middleware")
    for job_id, names in zip(ids, [["first", "async", "last"]] * 2 + [["own"]], strict=True):
        inward = [f"{name} in" for name in ["app", *names]]
        outward = [f"{name} out" for name in [*reversed(names), "app"]]
        assert [entry.name for entry in journal.entries("layer", id=job_id)] == inward + outward
        assert app.get(job_id).result == "done"


def test_not_calling_next_skips_the_job(app, flush, journal):
    ids = app.batch(cls("skip") for cls in BOTH)
    flush("middleware")
    assert states(app, ids) == [("completed", 1)] * 2 and not journal.entries("started")


def test_rate_limited_is_shared_over_workers_and_spends_no_attempt(app, flush):
    batches = [app.batch([cls("rate")] * 5) for cls in BOTH]
    flush("middleware", "--workers", 2, "--concurrency", 2)
    for ids in batches:
        assert states(app, ids) == [("completed", 1)] * 2 + [("pending", 0)] * 3


def test_rate_limited_shares_the_handlers_window_with_limits_given_at_dispatch(app, flush):
    first = app.dispatch(Wrapped("rate"), rate_limit=(5, 600), priority=1)
    others = app.batch([Wrapped("rate")] * 3)
    flush("middleware", "--concurrency", 1)
    assert states(app, [first, *others]) == [("completed", 1)] * 2 + [("pending", 0)] * 2


def test_throttles_exceptions_holds_jobs_back_after_too_many(app, flush):
    batches = [app.batch([cls("throttle", fails=True)] * 4) for cls in BOTH]
    flush("middleware", "--concurrency", 1)
    for ids in batches:
        assert states(app, ids) == [("pending", 0)] * 2 + [("pending", 1)] * 2


def test_without_overlapping_runs_one_at_a_time_and_then_the_next_at_once(
    app, db, start_worker, journal
):
    ids = app.batch(cls("overlap") for cls in BOTH * 10)
    start_worker("middleware", "--workers", 2, "--concurrency", 3)
    db.wait_until_drained()
    events = sorted(journal.entries("started") + journal.entries("ended"), key=lambda e: e.at)
    assert [entry.event for entry in events] == ["started", "ended"] * 20
    assert states(app, ids) == [("completed", 1)] * 20


@pytest.mark.parametrize("cls", BOTH)
def test_unique_job_skips_a_job_whose_key_is_running(app, db, start_worker, journal, cls):
    holder = app.dispatch(cls("unique", gate="main"))
    start_worker("middleware")
    journal.wait_for("started")
    assert db.wait_for(app.dispatch(cls("unique"))).result is None
    journal.open_gate("main")
    db.wait_for(holder)
    assert db.wait_for(app.dispatch(cls("unique"))).result == "done"


def test_a_lock_dies_with_its_holders_claim(app, db, start_worker, journal):
    holder = app.dispatch(Wrapped("overlap", gate="never"), max_attempts=1)
    worker = start_worker("middleware")
    journal.wait_for("started")
    waiter = app.dispatch(Wrapped("overlap"))
    until(lambda: db.job(waiter).available_at > db.value("SELECT now() + '5 min'"))
    worker.children()[0].kill()
    assert db.wait_for(waiter).attempts == 1
    assert db.job(holder).status == "buried"


def test_middleware_added_later_goes_inside_the_apps_own(dsn):
    def layer(name):
        return lambda job, next: f"{name}({next(job)})"

    with Queuety(dsn, middleware=[layer("first")]) as app:
        app.register("h", lambda payload: "handler")
        app.add_middleware(layer("added"))
        app.dispatch("h")
        assert [job.result for job in drain(app)] == ["first(added(handler))"]
