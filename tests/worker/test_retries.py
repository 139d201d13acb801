"""Backoff, burial, manual retry, and failures that are hard to store."""

from datetime import timedelta

import pytest

from tests.support.database import SqlWorker


def fail_and_measure(db, worker):
    """Fails the next job, and returns the seconds that it then has to wait."""
    db.make_due()
    [job_id] = worker.claim()
    worker.fail(job_id)
    failed_at = db.value("SELECT max(failed_at) FROM queuety.failure")
    return (db.job(job_id).available_at - failed_at) // timedelta(seconds=1)


@pytest.mark.parametrize(
    ("backoff", "waits"),
    [
        (None, [60, 120, 240, 480, 960, 1920, 3600, 3600]),
        ("linear", [60, 120, 180]),
        ("fixed", [60, 60, 60]),
        ([10, 30, 60], [10, 30, 60, 60, 60]),
        ("10, 30", [10, 30, 30]),
    ],
)
def test_backoff(app, db, backoff, waits):
    app.dispatch("h", backoff=backoff, max_attempts=20)
    worker = SqlWorker(db, ["h"])
    assert [fail_and_measure(db, worker) for _ in waits] == waits


def test_jitter_lengthens_the_wait_by_up_to_its_fraction(app, db):
    app.dispatch("h", backoff=[1000], jitter=0.5, max_attempts=20)
    worker = SqlWorker(db, ["h"])
    waits = {fail_and_measure(db, worker) for _ in range(10)}
    assert len(waits) > 1 and min(waits) >= 1000 and max(waits) <= 1500


@pytest.mark.parametrize("attempt", [31, 64, 1100, 100_000, 999_999_999])
def test_late_attempts_wait_a_finite_time(app, db, attempt):
    worker = SqlWorker(db, ["h"])
    for backoff, wait in (("exponential", 3600), ("linear", 60 * attempt), ([5, 9], 9)):
        job_id = app.dispatch("h", backoff=backoff, max_attempts=10**9)
        db.execute("UPDATE queuety.job SET attempts = %s - 1", attempt)
        assert fail_and_measure(db, worker) == wait
        app.cancel(job_id)


def test_the_workers_backoff_is_the_default(app, flush):
    job_id = app.dispatch("fail")
    flush("basic", QUEUETY_RETRY_BACKOFF="0,0")
    assert (app.get(job_id).status, app.get(job_id).attempts) == ("buried", 3)


def test_a_manual_retry_gives_one_more_execution(app, db):
    worker = SqlWorker(db, ["h"])
    job_id = app.dispatch("h", max_attempts=2, backoff=[0])
    assert not app.retry(job_id)
    for _ in range(2):
        worker.fail(*worker.claim())
    assert [job.id for job in app.buried()] == [job_id]

    assert app.retry(job_id)
    assert (app.get(job_id).status, app.get(job_id).attempts) == ("pending", 2)
    worker.fail(*worker.claim())
    assert (app.get(job_id).status, app.get(job_id).attempts) == ("buried", 3)
    assert (app.retry_buried("other"), app.retry_buried()) == (0, 1)
    worker.complete(*worker.claim())
    assert app.get(job_id).status == "completed"


def test_snooze_spends_no_attempt_and_bury_spends_them_all(app, flush):
    snoozed = app.dispatch("snooze", {"seconds": 600}, max_attempts=1)
    buried = app.dispatch("bury")
    flush("basic")
    job = app.get(snoozed)
    assert (job.status, job.attempts, job.last_error) == ("pending", 0, None)
    assert job.available_at - job.created_at >= timedelta(seconds=600)
    job = app.get(buried)
    assert (job.status, job.attempts, job.last_error) == ("buried", 1, "Bury: no such customer")


def test_odd_exceptions_and_results_are_stored_cleaned_and_capped(app, flush):
    kinds = ["nul", "surrogate", "nan", "huge", "unprintable"]
    raised = app.batch({"handler": "raise_odd", "payload": k, "max_attempts": 1} for k in kinds)
    returned = app.batch(("return_odd", kind) for kind in kinds)
    healthy = app.batch([("return_odd", "plain")] * 20)
    flush("odd")

    nul, surrogate, nan, huge, unprintable = (app.get(id).last_error for id in raised)
    assert (nul, surrogate, nan) == (
        "ValueError: a\ufffdb",
        "ValueError: a\ufffdb",
        "ValueError: nan",
    )
    assert huge.startswith("ValueError: xxx") and len(huge) < 10_000
    assert unprintable == "ValueError: (its __str__ raised an exception)"

    assert app.get(returned.pop(3)).result is None  # too large to store whole
    nul, surrogate, nan, unprintable = (app.get(id).result["value"] for id in returned)
    assert (nul, surrogate, nan) == ("a\ufffdb", "a\ufffdb", None)
    assert "Unprintable" in unprintable
    assert [app.get(id).result for id in healthy] == [{"value": "plain"}] * 20


def test_exits_and_cancellations_fail_only_their_job(app, flush):
    names = ["SystemExit", "KeyboardInterrupt", "CancelledError", "TimeoutError", "GeneratorExit"]
    jobs = {
        app.dispatch(handler, name, max_attempts=1): name
        for handler in ("raise_named", "raise_named_async")
        for name in names
    }
    last = app.dispatch("return_odd", "plain")
    worker = flush("odd", "--concurrency", 1)
    assert {id: app.get(id).last_error for id in jobs} == jobs
    assert app.get(last).status == "completed"
    assert "worker process" not in worker.log
