"""Waiting for a job, and watching its progress."""

import pytest

from queuety_pg import InvalidInput, JobFailed, ResultLost, WaitTimeout
from queuety_pg.dispatching.waiting import Waiter
from tests.support.database import SqlWorker
from tests.support.waiting import until


def test_wait_returns_the_result_or_raises_the_failure(app, start_worker):
    start_worker("basic")
    assert app.wait(app.dispatch("echo", {"n": 1}), timeout=40) == {"n": 1}
    assert app.wait(app.dispatch("fail", {"times": 1}, backoff=[0]), timeout=40) is None
    with pytest.raises(JobFailed, match=r"^ValueError: boom$") as failure:
        app.wait(app.dispatch("fail", max_attempts=1), timeout=40)
    assert failure.value.job.status == "buried" and "basic.py" in failure.value.traceback


def test_wait_says_when_there_will_be_no_result(app):
    job_id = app.dispatch("h")
    with pytest.raises(WaitTimeout, match="still pending"):
        app.wait(job_id, timeout=0.05)
    app.cancel(job_id)
    with pytest.raises(JobFailed, match="was cancelled"):
        app.wait(job_id)
    with pytest.raises(InvalidInput, match="there is no job 99"):
        app.wait(99)


def test_a_cancelled_job_says_why_but_does_not_blame_an_earlier_attempt(app, db):
    job_id = app.dispatch("h")
    worker = SqlWorker(db, ["h"])
    worker.claim()
    worker.report(job_id, "failed", error={"type": "ExpiredToken", "message": "log in"})
    app.cancel(job_id)
    with pytest.raises(JobFailed, match=r"was cancelled$"):
        app.wait(job_id)
    db.execute("UPDATE queuety.history SET last_error = 'Expired: too late'")
    with pytest.raises(JobFailed, match=r"was cancelled \(Expired: too late\)$"):
        app.wait(job_id)


def test_a_decoder_gets_the_exact_json_and_never_a_changed_result(app, db):
    whole, changed = app.batch(["h", "h"])
    worker = SqlWorker(db, ["h"])
    worker.claim(2)
    worker.complete(whole)
    worker.report(changed, "completed", loss="changed", reason="it has a socket")
    db.execute("UPDATE queuety.history SET result = '0.10000000000000000000001'")

    def wait(job_id):
        return Waiter(app.internals.connector, job_id, 0, lambda raw, h: (bytes(raw), h)).wait()

    assert wait(whole) == (b"0.10000000000000000000001", "h")
    assert app.wait(changed) == 0.1
    with pytest.raises(ResultLost, match=f"job {changed} .* it has a socket"):
        wait(changed)


def test_progress_shows_while_the_job_runs_and_its_last_value_stays(app, db, start_worker, journal):
    job_id = app.dispatch("count")
    start_worker("basic")
    until(lambda: app.get(job_id).progress == {"done": 499})
    journal.open_gate("main")
    assert db.wait_for(job_id).progress == {"done": 999}
