import pytest

from tests.apps.dashboard import Visitor, finish


@pytest.fixture
def visitor(app):
    return Visitor(app)


def test_a_job_is_retried_and_then_cancelled(app, db, visitor):
    [job_id] = finish(app, db, error=("CardError", "declined"))
    url, outdated_form = visitor.form(f"/jobs/{job_id}", "Retry")

    assert f"Job {job_id} will run again" in visitor.press("/jobs?status=buried", "Retry")
    assert db.job(job_id).status == "pending"
    assert "will run again" not in visitor.read("/jobs")
    assert "is not buried, so nothing changed" in visitor.http.post(url, data=outdated_form).text

    assert f"Cancelled job {job_id}" in visitor.press(f"/jobs/{job_id}", "Cancel")
    assert db.job(job_id).status == "cancelled"


def test_a_queue_is_paused_and_resumed(app, db, visitor):
    queue = "eu/west?x=1#ü"
    app.dispatch("send", queue=queue)
    assert f"{queue} is paused" in visitor.press("/", "Pause")
    assert db.value("SELECT queuety.is_paused(%s)", queue)
    visitor.press("/", "Resume")
    assert not db.value("SELECT queuety.is_paused(%s)", queue)


def test_a_batch_is_cancelled(app, db, visitor):
    app.create_batch([{"handler": "send"}] * 3).dispatch()
    assert "3 cancelled" in visitor.press("/batches", "Cancel")
    assert db.count("cancelled") == 3


def test_a_job_with_an_unfinished_twin_stays_buried_and_says_why(app, db, visitor):
    [job_id] = finish(app, db, error=("CardError", "declined"), unique=True)
    twin = app.dispatch("charge", unique=True)

    assert f"its twin, job {twin}, has not finished" in visitor.press(f"/jobs/{job_id}", "Retry")
    page = visitor.press("/buried", "Retry all")
    assert f"Retried 0 jobs. Left job {job_id}: it is unique, and its twin has not" in page
