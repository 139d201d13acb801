import re

import pytest

from queuety_pg import Queuety
from tests.apps.dashboard import PREFIX, Visitor, finish, text_of
from tests.support.database import SqlWorker


@pytest.fixture
def visitor(app):
    return Visitor(app)


def test_schedules_are_listed(db, visitor):
    db.execute("""SELECT queuety_add_schedule('tidy', '{"handler": "sweep"}', every => '90 s')""")
    db.execute("""SELECT queuety_add_schedule('sum', '{"handler": "add"}', cron => '0 3 * * *')""")

    assert "tidy Every 1 min 30 s · runs sweep" in visitor.read("/schedules")
    assert "sum 0 3 * * * UTC" in visitor.read("/")


def test_jobs_are_filtered_and_paged(app, db, visitor):
    completed = finish(app, db, 2, handler="send", queue="a & b")
    pending = app.batch([{"handler": "send", "queue": "a & b"}] * 60)
    other = app.dispatch("other")

    assert visitor.job_ids("/jobs?status=completed") == completed[::-1]
    assert visitor.job_ids("/jobs?handler=other") == [other]
    first = "/jobs?queue=a+%26+b&status=pending"
    second = visitor.follow(first, "Older")
    assert visitor.job_ids(first) + visitor.job_ids(second) == pending[::-1]
    assert visitor.follow(second, "Older") is None
    assert visitor.get(f"/jobs?id=%23{other}").url.path == f"{PREFIX}/jobs/{other}"


def test_buried_jobs_are_grouped_by_handler_and_error(app, db, visitor):
    declined = finish(app, db, 3, error=("CardError", "declined"))
    expired = finish(app, db, 1, error=("CardError", "expired"))
    finish(app, db, 2, error=("CardErrorLookalike", "x"))
    finish(app, db, 1, handler="refund", error=("CardError", "declined"))

    groups = re.findall(r"(\w+ \w+ \d) jobs? on default", visitor.read("/buried"))
    assert groups == ["charge CardError 4", "charge CardErrorLookalike 2", "refund CardError 1"]
    assert visitor.job_ids(visitor.follow("/buried", "4 jobs")) == (declined + expired)[::-1]
    assert visitor.job_ids(visitor.follow("/buried", "CardError: expired")) == expired


def test_a_job_shows_its_attempts_relatives_and_why_it_waits(app, db, visitor):
    [parent] = finish(app, db, error=("CardError", "declined"))
    query = """SELECT queuety_dispatch('ship', '{"n": 0.12345678901234567890123}', after => %s)"""
    child = db.value(query, [parent])

    page = visitor.read(f"/jobs/{parent}")
    assert "Attempt 1 CardError: declined" in page
    assert "Traceback of declined" in page
    assert re.search(f"Children .* #{child} ship", page)
    page = visitor.read(f"/jobs/{child}")
    assert f"Why it waits parent {parent} is buried" in page
    assert '"n": 0.12345678901234567890123' in page
    assert re.search(f"Parents .* #{parent} charge", page)


def test_a_running_job_shows_its_progress_and_the_start_of_a_huge_payload(app, db, visitor):
    job_id = app.dispatch("load", "é" * 1_000_000)
    worker = SqlWorker(db, ["load"])
    worker.claim()
    worker.report(job_id, "progress", value={"rows": 12})

    page = visitor.read(f"/jobs/{job_id}")
    assert 'Progress { "rows": 12 }' in page
    assert "cut here, of 2,000,002 bytes" in page
    assert len(page) < 100_000


@pytest.fixture
def unreachable(tmp_path):
    with Queuety(f"host={tmp_path}") as app:
        yield app


def test_bad_requests_and_outages_are_explained(visitor, unreachable):
    for path, status, cause in [
        ("/jobs/7", 404, "There is no job 7"),
        ("/jobs/seven", 400, "'seven'"),
        ("/jobs?before=9999999999999999999", 400, "before must be a whole number"),
        ("/jobs?status=lost", 400, "one of pending, processing"),
        ("/jobs?queue=%00", 400, "without NUL"),
        ("/jobs?status=buried&error=%00", 400, "without NUL"),
        ("/jobs?state=stuck", 400, "one of due, delayed"),
        ("/jobs?batch_id=x", 400, "batch must be a whole number"),
        ("/jobs?payload=%22%5Cu0000%22", 400, "Nothing was searched"),
        ("/jobs?found=1-9000000000000000000", 400, "at most 49 jobs"),
        ("/matching/retry?status=pending", 400, "applies only to buried jobs"),
        ("/?period=week", 400, "one of 15m, 1h, 24h"),
        ("/static/absent.css", 404, "Not Found"),
    ]:
        response = visitor.get(path)
        assert (response.status_code, cause in text_of(response.text)) == (status, True), path
        assert f'href="{PREFIX}/static/frame.css"' in response.text

    response = Visitor(unreachable).get("/")
    assert (response.status_code, "database is unavailable" in response.text) == (503, True)
