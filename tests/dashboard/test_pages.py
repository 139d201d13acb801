import re

import pytest

from queuety_pg import Queuety
from tests.apps.dashboard import PREFIX, Visitor, finish, store_history, text_of
from tests.support.database import SqlWorker


@pytest.fixture
def visitor(app):
    return Visitor(app)


def test_the_overview_shows_each_queue_and_what_needs_attention(app, db, visitor):
    assert "All is well" in visitor.read("/")

    finish(app, db, 5, queue="payments")
    finish(app, db, 2, queue="payments", error=("CardError", "declined"))
    app.batch([{"handler": "charge", "queue": "payments"}] * 4)
    app.dispatch("unknown", queue="payments")
    SqlWorker(db, ["charge"], ["payments"], concurrency=3).claim(1)
    db.execute("UPDATE queuety.job SET available_at = now() - interval '2 h 5 min'")

    page = visitor.read("/")
    assert "payments 4 1 5 2 2 h 5 min 5 2 Pause" in page
    assert "No live worker runs unknown on payments" in page
    assert "29% of attempts failed in the last hour 2 jobs buried payments is 2 h behind" in page
    assert "charge CardError: declined 2 times" in page
    assert "1 of 3 busy" in page
    assert "~" not in page


def test_charts_cover_the_chosen_period(db, visitor):
    store_history(db, 3, "completed", minutes_ago=5)
    store_history(db, 4, "completed", minutes_ago=30)
    store_history(db, 5, "completed", minutes_ago=300)
    store_history(db, 6, "cancelled", minutes_ago=5)
    store_history(db, 2, "buried", error="Boom", minutes_ago=30)
    for period, completed, failed in [("15m", 3, 0), ("1h", 7, 2), ("24h", 12, 2)]:
        page = visitor.read(f"/?period={period}")
        assert f"Throughput {completed} jobs" in page
        assert f"Failures {failed} attempts" in page


def test_full_bars_are_close_estimates_and_say_so_while_others_stay_exact(db, visitor):
    store_history(db, 7, "completed", queue="quiet", minutes_ago=20)
    store_history(db, 30_000, "completed", queue="busy", minutes_ago=10)
    store_history(db, 3_000, "buried", queue="busy", error="Boom", minutes_ago=10)

    page = visitor.read("/")
    for title, truth in [("Throughput", 30_007), ("Failures", 3_000)]:
        shown = re.search(rf"{title} ~([\d,]+) \w+, estimated", page)[1]
        assert int(shown.replace(",", "")) == pytest.approx(truth, rel=0.05)
    assert " 7 jobs from" in page
    assert "~ marks an estimate" in page


def test_limits_show_their_current_use(app, db, visitor):
    app.set_budget(10, queue="default")
    grouped = {"concurrency_group": "imports", "concurrency_limit": 2, "cost_units": 3}
    app.batch([{"handler": "load", **grouped}] * 3)
    app.batch([{"handler": "call", "rate_limit": (5, 60), "rate_key": "the api"}] * 3)
    SqlWorker(db, ["call"]).claim(1)
    db.pass_time(40)
    SqlWorker(db, ["load", "call"]).claim(10)

    assert (
        "imports Concurrency 2 of 2 default Queue budget 9 of 10 the api Rate, in 1 min 3 of 5"
        in visitor.read("/limits")
    )
    db.pass_time(21)
    assert "in 1 min 2 of 5" in visitor.read("/")


def test_schedules_and_batches_are_listed(app, db, visitor):
    db.execute("""SELECT queuety_add_schedule('tidy', '{"handler": "sweep"}', every => '90 s')""")
    db.execute("""SELECT queuety_add_schedule('sum', '{"handler": "add"}', cron => '0 3 * * *')""")
    for number in range(51):
        app.create_batch([{"handler": "send"}] * 2, name=f"mailing {number}").dispatch()
    worker = SqlWorker(db, ["send"])
    worker.complete(*worker.claim(1))

    assert "tidy Every 1 min 30 s · runs sweep" in visitor.read("/schedules")
    assert "sum 0 3 * * * UTC" in visitor.read("/")
    assert "mailing 50" in visitor.read("/")
    older = visitor.read(visitor.follow("/batches", "Older"))
    assert re.findall(r"mailing \d+|\d of 2", older) == ["mailing 0", "1 of 2"]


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
        ("/jobs?error=Boom", 400, "only buried jobs"),
        ("/?period=week", 400, "one of 15m, 1h, 24h"),
        ("/static/absent.css", 404, "Not Found"),
    ]:
        response = visitor.get(path)
        assert (response.status_code, cause in text_of(response.text)) == (status, True), path
        assert f'href="{PREFIX}/static/frame.css"' in response.text

    response = Visitor(unreachable).get("/")
    assert (response.status_code, "database is unavailable" in response.text) == (503, True)
