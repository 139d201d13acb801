"""Waiting for a job, and watching its progress."""

import pytest

from queuety_pg import InvalidInput, JobFailed, WaitTimeout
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


def test_progress_shows_while_the_job_runs_and_its_last_value_stays(app, db, start_worker, journal):
    job_id = app.dispatch("count")
    start_worker("basic")
    until(lambda: app.get(job_id).progress == {"done": 499})
    journal.open_gate("main")
    assert db.wait_for(job_id).progress == {"done": 999}
