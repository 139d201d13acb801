"""The timeline on a job's page, and the form that sends a signal."""

import pytest

from tests.apps.dashboard import Visitor, text_of
from tests.apps.staged import StagedJob, end_children
from tests.support.database import SqlWorker


@pytest.fixture
def visitor(app):
    return Visitor(app)


@pytest.fixture
def job(app, db):
    job = StagedJob(app, db)
    job.step("reserve", {"id": 123456789012345678901234567890}, seconds=2)
    db.execute("""UPDATE queuety.step SET started_at = started_at - interval '5 min',
        finished_at = finished_at - interval '5 min'""")
    job.receive("answer", "approval", seconds=3 * 86400 + 60)
    job.suspend("answer")
    return job


def test_the_timeline_shows_durations_gaps_results_and_the_wait(job, visitor):
    page = visitor.read(f"/jobs/{job.id}")
    assert 'reserve step {"id": 123456789012345678901234567890} 2 s 5 min' in page
    assert "later answer receive Waits for approval , and times out in 3 d" in page
    assert "waits in a step" in visitor.read("/jobs")


def test_children_and_their_parent_are_linked_and_failures_are_shown(app, db, visitor):
    job = StagedJob(app, db)
    job.receive("approval", seconds=0)
    items = [{"handler": "label"}] * 25
    children = job.run("labels", items)
    end_children(db, "label", completed=24, buried=1)
    job.run("labels", items)

    page = visitor.read(f"/jobs/{job.id}")
    assert "Timed out waiting for approval" in page
    assert f"JobFailed: #{children[-1]} was buried" in page
    assert f"#{children[-1]} label buried 25 jobs in all: 1 buried, 24 completed" in page
    child_page = visitor.follow(f"/jobs/{job.id}", f"#{children[0]} label")
    assert visitor.follow(child_page, f"#{job.id}") == f"/jobs/{job.id}"


@pytest.mark.parametrize(
    ("typed", "stored"),
    [("", "null"), ("[0.10000000000000000001]",) * 2, ('"' + "é" * 50_000 + '"',) * 2],
    ids=["nothing", "exact", "long"],
)
def test_the_form_sends_the_awaited_signal_and_is_then_gone(job, db, visitor, typed, stored):
    url, form = visitor.form(f"/jobs/{job.id}", "Send approval")
    page = text_of(visitor.http.post(url, data=form | {"value": typed}).text)
    assert f"Sent the signal approval to job {job.id}" in page
    assert "Signals not yet received approval" in page and "Send the signal" not in page
    assert db.rows("SELECT name, value::text FROM queuety.signal") == [("approval", stored)]


def test_a_signal_that_is_not_sent_comes_back_with_the_reason(job, app, db, visitor):
    url, form = visitor.form(f"/jobs/{job.id}", "Send approval")

    def refusal(typed, code):
        response = visitor.http.post(url, data=form | {"value": typed})
        assert response.status_code == code
        page = text_of(response.text)
        assert f"Send the signal approval {typed} Send Nothing was sent" in page
        return page

    assert "must be JSON" in refusal("{by: '</textarea>'}", 400)
    assert "nested" in refusal("[" * 5000 + "]" * 5000, 400)
    assert "1 MiB" in refusal('"' + "x" * 2**20 + '"', 400)
    refusal(r'"\u0000"', 400)
    refusal("1e999999", 400)
    app.cancel(job.id)
    assert "has completed or was cancelled" in refusal("true", 409)
    assert db.value("SELECT count(*) FROM queuety.signal") == 0


def test_read_only_shows_the_wait_without_a_form(job, app):
    page = Visitor(app, read_only=True).html(f"/jobs/{job.id}")
    assert "Waits for" in page and "<form" not in page


def test_the_overview_says_when_no_worker_can_resume_a_job(job, db, visitor):
    assert "All is well" in visitor.read("/")
    job.worker.go_silent()
    SqlWorker(db, ["fulfil"])
    jobs = visitor.follow("/", "No live worker can resume the steps of fulfil on default")
    assert visitor.job_ids(jobs) == [job.id]
