"""The dashboard while its database refuses or hangs, and afterwards."""

import re
from contextlib import contextmanager

import psycopg
import pytest
from playwright.sync_api import expect

from queuety_pg.dashboard import deadline
from tests.apps.dashboard import Visitor, finish
from tests.support.browser import accept_questions, let_time_pass_until, refresh
from tests.support.waiting import until


@pytest.fixture
def refusing(server_dsn, db):
    name, ours = db.connection.info.dbname, db.connection.info.backend_pid

    @contextmanager
    def refusing():
        with psycopg.connect(server_dsn, autocommit=True) as admin:
            admin.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS false')
            admin.execute(
                """SELECT pg_terminate_backend(pid, 40000) FROM pg_stat_activity
                WHERE datname = %s AND pid <> %s AND backend_type = 'client backend'""",
                [name, ours],
            )
            yield
            admin.execute(f'ALTER DATABASE "{name}" ALLOW_CONNECTIONS true')

    return refusing


@contextmanager
def hanging(db):
    with db.connection.transaction():
        db.execute("LOCK queuety.job, queuety.history")
        yield


def light_of(page):
    return page.locator("#refresh").evaluate("b => getComputedStyle(b, '::before').backgroundColor")


def test_a_scrolled_page_is_plainly_stale_if_the_database_refuses_or_hangs(app, db, page, refusing):
    finish(app, db, 40)
    page.goto("/jobs")
    page.evaluate("scrollTo(0, 600)")
    green, stale = light_of(page), page.get_by_role("alert")
    with refusing():
        refresh(page)
        words = r"Not updated since \d\d:\d\d:\d\d UTC: the database is unavailable\.$"
        expect(stale).to_have_text(re.compile(words))
        expect(stale).to_be_in_viewport()
        assert light_of(page) != green
    refresh(page)
    assert (stale.count(), light_of(page)) == (0, green)

    with hanging(db):
        page.clock.fast_forward(5000)
        page.clock.fast_forward(4000)
        expect(stale).to_contain_text("no answer has come")
        expect(stale).to_be_in_viewport()
        assert light_of(page) != green
    expect(stale).to_be_hidden()
    assert page.evaluate("scrollY") == 600


def test_a_page_opened_in_an_outage_comes_back_whole(app, db, page, refusing):
    finish(app, db, queue="mail")
    page.goto("/")
    green = light_of(page)
    with refusing():
        assert page.goto("/jobs?queue=mail").status == 503
        assert light_of(page) != green
        expect(page.locator("#details")).to_contain_text("connection")
    let_time_pass_until(page, page.get_by_role("link", name="charge"))
    expect(page).to_have_title("Jobs · queuety-pg")
    expect(page.get_by_label("Queue", exact=True)).to_have_value("mail")
    page.get_by_label("Queue", exact=True).fill("other")
    expect(page.get_by_text("Not applied yet")).to_be_visible()


def test_an_action_that_fails_leaves_the_reader_on_their_page(app, page, server, refusing):
    app.dispatch("send")
    accept_questions(page)
    page.goto("/?period=15m")
    address = page.url
    with refusing():
        page.get_by_label("Pause default").click()
        expect(page.locator("#notice")).to_have_text(
            "That failed: the database is unavailable. The dashboard's log has the details."
        )
        expect(page.locator("#notices time")).to_have_text(re.compile(r"^\d\d:\d\d:\d\d UTC$"))
        server.wait_for_log("dashboard: the database is unavailable: ")
    page.get_by_label("Pause default").click()
    expect(page.get_by_role("status")).to_contain_text("Paused default")

    server.kill()
    page.get_by_label("Resume default").click()
    expect(page.locator("#notice")).to_contain_text("No answer came")
    assert page.url == address


def test_a_page_gives_up_on_a_hung_database_and_leaves_few_threads_waiting(app, db, monkeypatch):
    monkeypatch.setattr(deadline, "MOST_LATE_CALLS", 2)
    visitor = Visitor(app)
    waiting = """SELECT count(*) FROM pg_locks
        WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"""
    with visitor.http:
        with hanging(db), monkeypatch.context() as patch:
            patch.setattr(deadline, "SECONDS", 0.05)
            for _ in range(5):
                response = visitor.get("/jobs")
                assert (response.status_code, "no answer in" in response.text) == (503, True)
            until(lambda: db.value(waiting) >= 2)
            assert db.value(waiting) == 2
        until(lambda: visitor.get("/jobs").status_code == 200)
