"""queuety_pg.testing: the fake, and drain() on a real database."""

import asyncio
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime

import asyncpg
import psycopg
import pytest

from queuety_pg import (
    DatabaseUnavailable,
    InvalidInput,
    Job,
    Priority,
    Queuety,
    QueuetyError,
    Snooze,
    current_job,
)
from queuety_pg.middleware import WithoutOverlapping
from queuety_pg.testing import adrain, drain, fake
from tests.support.callers import asyncpg_arguments

failures = []


@dataclass
class Invoice(Job):
    due: date
    queue = "billing"
    tries = 2

    def handle(self):
        raise LookupError(self.due)

    def failed(self, exception):
        failures.append(exception)


@pytest.fixture
def offline(tmp_path):
    """An app whose database is an empty folder."""
    with Queuety(f"host={tmp_path}") as app:
        app.set_default()
        yield app


def test_the_fake_records_every_way_to_dispatch_without_a_database(offline, queuety_fake):
    offline.register("mail", print, queue="mail", priority=Priority.HIGH)
    first = offline.dispatch("mail", {"to": ("a",)}, delay=5, conn=object())
    asyncio.run(Invoice.adispatch(date(2030, 1, 2)))
    offline.prepare("mail").on_queue("slow").dispatch()
    offline.prepare("unwanted").when(False).dispatch()
    offline.batch(["one", "two"])
    chain = offline.chain(["head", "tail"]).on_queue("pipeline").dispatch()
    offline.create_batch(["member"]).then("callback").dispatch()

    assert [(job.handler, job.queue) for job in queuety_fake.jobs] == [
        ("mail", "mail"),
        (f"{__name__}.Invoice", "billing"),
        ("mail", "slow"),
        ("one", "default"),
        ("two", "default"),
        ("head", "pipeline"),
        ("tail", "pipeline"),
        ("member", "default"),
    ]
    mail = queuety_fake.assert_pushed("mail")
    assert (mail.id, mail.payload, mail.options) == (first, {"to": ["a"]}, {"delay": 5})
    assert mail.priority is Priority.HIGH
    assert queuety_fake.assert_pushed("tail").options == {"after": [chain]}


def test_each_assertion_passes_and_fails(offline, queuety_fake):
    pushed, due, other = queuety_fake, date(2030, 1, 2), date(1999, 1, 1)
    pushed.assert_nothing_pushed()
    Invoice.dispatch(due)

    for job, matching, queue in [
        (Invoice, None, "billing"),
        (Invoice(due), None, None),
        (Invoice, lambda invoice: invoice.due == due, None),
        (f"{__name__}.Invoice", {"due": due}, None),
    ]:
        pushed.assert_pushed(job, matching, queue=queue)
        pushed.assert_pushed_times(job, 1, matching, queue=queue)
        with pytest.raises(AssertionError, match="not to be pushed"):
            pushed.assert_not_pushed(job, matching, queue=queue)

    for job, matching, queue in [
        ("other", None, None),
        (Invoice, None, "default"),
        (Invoice(other), None, None),
        (Invoice, lambda invoice: invoice.due == other, None),
        (Invoice, {}, None),
    ]:
        pushed.assert_not_pushed(job, matching, queue=queue)
        with pytest.raises(AssertionError, match=r"Invoice on billing: .'due': '2030-01-02'"):
            pushed.assert_pushed(job, matching, queue=queue)

    with pytest.raises(AssertionError, match=r"2 time\(s\), not 1"):
        pushed.assert_pushed_times(Invoice, 2)
    with pytest.raises(AssertionError, match="expected nothing"):
        pushed.assert_nothing_pushed()
    with pytest.raises(InvalidInput, match="a handler's name"):
        pushed.assert_not_pushed(print)


def test_the_fake_takes_tasks_and_decodes_their_arguments(offline, queuety_fake):
    @offline.task(name="remind")
    def remind(due: date, times: int = 1) -> None: ...

    pushed, due, other = queuety_fake, date(2030, 1, 2), date(1999, 1, 1)
    pushed.assert_not_pushed(remind)
    remind.prepare(due).expires_in(60).dispatch()
    offline.dispatch(
        "remind", {"due": other, "times": 2}, expires_at=datetime(2030, 1, 1, tzinfo=UTC)
    )

    first = pushed.assert_pushed(remind, lambda arguments: arguments["due"] == due)
    assert (first.arguments, first.payload) == ({"due": due, "times": 1}, {"due": "2030-01-02"})
    assert first == pushed.jobs[0] and first.options == {"expires_in": 60}
    assert pushed.jobs[1].options["expires_at"].startswith("2030-01-01T00:00:00")
    pushed.assert_pushed_times(remind, 2)
    for arguments in ({"due": due}, {"due": due, "times": 1}, {"due": other, "times": 2}):
        pushed.assert_pushed_times(remind, 1, arguments)
    with pytest.raises(AssertionError, match="expected remind with"):
        pushed.assert_pushed(remind, {"due": other})
    with pytest.raises(InvalidInput, match="no argument 'tmies'"):
        pushed.assert_not_pushed(remind, {"due": due, "tmies": 1})


def test_the_fake_lists_callbacks_apart(offline, queuety_fake):
    invoice = Invoice(date(2030, 1, 2))
    batch = offline.create_batch(["member"]).then("report").catch(invoice)
    batch_id = batch.finally_(offline.prepare("tidy", [1], delay=5)).dispatch()
    then, catch, last = queuety_fake.callbacks
    assert (then.event, then.handler, then.payload) == ("then", "report", {"batch_id": batch_id})
    assert (catch.event, catch.job, catch.queue) == ("catch", invoice, "billing")
    assert (last.event, last.batch_id, last.options) == ("finally", batch_id, {"delay": 5})
    assert [job.handler for job in queuety_fake.jobs] == ["member"]
    queuety_fake.assert_not_pushed("report")


def test_the_fake_refuses_bad_jobs_and_ends_with_its_block(offline, app, db):
    with fake(offline) as pushed:
        with pytest.raises(InvalidInput, match="NUL"):
            offline.dispatch("mail", "\0")
        app.dispatch("real")
    pushed.assert_nothing_pushed()
    assert db.count("pending") == 1
    with pytest.raises(DatabaseUnavailable):
        offline.dispatch("mail")


def test_drain_runs_due_jobs_and_their_successors_on_this_thread(app, db, queuety_drain):
    @app.handler("count", middleware=[WithoutOverlapping("key")])
    def count(n):
        current_job().progress(n)
        if n < 2:
            app.dispatch("count", n + 1, queue="other")
        return threading.get_ident()

    app.chain([("count", 1), ("count", 5)]).dispatch()
    later, unknown = app.dispatch("count", 9, delay=3600), app.dispatch("unknown")
    assert [job.payload for job in queuety_drain(queues="default")] == [1, 5]
    [job] = queuety_drain()
    assert (job.status, job.progress, job.result) == ("completed", 2, threading.get_ident())
    assert db.job(later).status == db.job(unknown).status == "pending"
    assert db.value("SELECT count(*) FROM queuety.worker") == 0


def test_drain_skips_delays_in_order(app):
    app.register("noop", lambda payload: None)
    for delay in (300, 100, 0, 200):
        app.dispatch("noop", delay, delay=delay)
    untouched = app.get(app.dispatch("unknown", delay=50))
    assert [job.payload for job in drain(delayed=True)] == [0, 100, 200, 300]
    assert app.get(untouched.id) == untouched


def test_drain_raises_a_handlers_error_or_plays_out_its_retries(app):
    failures.clear()
    job_id = Invoice.dispatch(date(2030, 1, 2))
    with pytest.raises(LookupError):
        drain()
    assert (app.get(job_id).status, app.get(job_id).attempts) == ("pending", 1)
    drain(delayed=True, raise_errors=False)
    assert (app.get(job_id).status, app.get(job_id).attempts) == ("buried", 2)
    assert [error.args for error in failures] == [(date(2030, 1, 2),)]


def test_drain_gives_up_on_an_endless_loop(app):
    @app.handler("restless")
    def restless(payload):
        raise Snooze(60)

    job_id = app.dispatch("restless")
    with pytest.raises(QueuetyError, match="run 5 jobs, and 'restless' is next"):
        drain(delayed=True, max_jobs=5)
    assert (app.get(job_id).status, app.get(job_id).attempts) == ("pending", 0)


def test_drain_runs_hooks_and_async_handlers_on_one_loop(app):
    seen = []

    async def note_loop(payload=None):
        seen.append(asyncio.get_running_loop())

    async def around(job, next):
        await note_loop()
        return await next(job)

    app.on_startup(note_loop), app.on_shutdown(note_loop), app.register("async", note_loop)
    app.register("sync", lambda payload: threading.get_ident(), middleware=[around])
    app.batch(["async", "sync"])
    assert drain()[1].result == threading.get_ident()
    assert (len(seen), len(set(seen))) == (4, 1)


def test_drain_works_inside_the_tests_transaction(app, db, dsn):
    app.register("double", lambda n: 2 * n)
    with psycopg.connect(dsn) as conn, app.using(conn):
        app.dispatch("double", 2, after=app.dispatch("double", 1))
        assert [job.result for job in drain()] == [2, 4]
        conn.rollback()
    assert db.rows("SELECT FROM queuety_jobs") == []


def test_adrain_uses_the_running_loop_and_an_async_connection(app, dsn):
    @app.handler("loop")
    async def which_loop(payload):
        return id(asyncio.get_running_loop())

    async def main():
        conn = await asyncpg.connect(**asyncpg_arguments(dsn))
        async with conn.transaction():
            with app.using(conn):
                await app.adispatch("loop", delay=60)
                with pytest.raises(QueuetyError, match="await adrain"):
                    drain()
                [job] = await adrain(delayed=True)
        await conn.close()
        assert job.result == id(asyncio.get_running_loop())

    asyncio.run(main())
