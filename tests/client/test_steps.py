"""What a handler sees of steps and waits, under drain(), dispatch_sync and fake()."""

import asyncio
import functools
import inspect
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import psycopg
import pytest

from queuety_pg import (
    Bury,
    ClaimLost,
    InvalidInput,
    JobFailed,
    QueuetyError,
    ResultLost,
    SignalTimeout,
    current_job,
)
from queuety_pg.middleware import ThrottlesExceptions
from queuety_pg.running.steps import parking
from queuety_pg.testing import adrain, drain, fake, rolled_back

DAY = timedelta(days=1)


@dataclass
class Hold:
    total: Decimal


@dataclass
class DatedHold(Hold):
    day: int


def reserve(total="1.50") -> "Hold":
    return Hold(Decimal(total))


@pytest.fixture
def start(app):
    """Dispatches a job of this function, which is given current_job()."""

    def start(function, **settings):
        async def on_loop(payload):
            return await function(current_job())

        is_async = inspect.iscoroutinefunction(function)
        handler = on_loop if is_async else lambda payload: function(current_job())
        app.register(function.__name__, handler, **settings)
        return app.dispatch(function.__name__)

    return start


def steps_of(db, id):
    query = "SELECT name FROM queuety_steps WHERE job_id = %s AND finished_at IS NOT NULL"
    return {row.name for row in db.rows(query, id)}


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_workflow_runs_each_step_once(app, db, dsn, start, in_transaction):
    db.execute("CREATE TABLE debit (total numeric)")
    ran = []

    @app.task(name="label")
    def label(parcel: int) -> Hold:
        return Hold(Decimal(parcel))

    def debit(conn, total, *, name, fn):
        conn.execute("INSERT INTO debit VALUES (%s)", [total])
        ran.append(name + fn)

    def fulfil(job):
        hold = job.step("reserve", lambda: ran.append("reserve") or "1.50")
        job.transaction_step("debit", debit, hold, name="de", fn="bit")
        with pytest.raises(SignalTimeout, match="'veto'"):
            job.receive("veto", timeout=DAY)
        answers = [job.receive(f"answer {n}", signal="answer") for n in range(2)]
        job.sleep("cooling off", DAY)
        assert job.run("none", []) == []
        assert job.run("one", label.prepare(7)) == Hold(Decimal(7))
        labels = job.run("labels", [label.prepare(1), ("label", {"parcel": 2})])
        return [answers, [each.total for each in labels]]

    def work(conn):
        id = start(fulfil)
        assert [job.status for job in drain(advance=3 * DAY)] == ["pending"]
        assert app.signal(id, "answer", {"by": "ops"}) and app.signal(id, "answer")
        assert [job.status for job in drain(advance=DAY / 2)] == ["pending"]
        drain(advance=DAY / 2)
        assert app.get(id).result == [[{"by": "ops"}, None], ["1", "2"]]
        assert ran == ["reserve", "debit"] and not app.signal(id, "answer")
        assert len(conn.execute("SELECT FROM debit").fetchall()) == 1

    with psycopg.connect(dsn) as conn:
        if in_transaction:
            with rolled_back(conn, app):
                work(conn)
        else:
            work(conn)
    assert db.value("SELECT count(*) FROM debit") == (0 if in_transaction else 1)


def test_async_transaction_steps_share_a_tests_transaction(app, db, dsn, start):
    db.execute("CREATE TABLE debit (n int)")

    async def debit(conn, n) -> int:
        await conn.execute("INSERT INTO debit VALUES (%s)", [n])
        await app.asignal(current_job().id, "debited", n)
        return n

    async def pay(job):
        paid = await asyncio.gather(*(job.atransaction_step(f"d{n}", debit, n) for n in range(3)))
        await job.asleep("rest", DAY)
        return [paid, await job.areceive("debited")]

    async def main():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            with app.using(conn):
                id = await app.adispatch("pay")
                assert [(job.id, job.result) for job in await adrain(advance=DAY)] == [
                    (id, [[0, 1, 2], 0])
                ]
            assert len(await (await conn.execute("SELECT FROM debit")).fetchall()) == 3
            await conn.rollback()

    app.cancel(start(pay))
    asyncio.run(main())


def test_the_first_run_and_a_replay_get_the_same_values(app, start):
    class Shop:
        def hold(self) -> Hold:
            return reserve()

        __call__ = hold

    typed = [
        reserve,
        functools.partial(reserve, "1.50"),
        functools.cache(reserve),
        Shop().hold,
        Shop(),
        app.task(reserve, name="reserve"),
        functools.partial(Hold, Decimal("1.50")),
    ]
    odd = {"z": (1e20, -0.0), "a": "é" * 100_000}
    seen = []

    def twice(job):
        holds = [job.step(f"typed {n}", function) for n, function in enumerate(typed)]
        seen.append((holds, job.step("plain", lambda: reserve()), job.step("odd", odd.copy)))
        job.sleep("rest", 1)

    start(twice)
    drain(advance=1)
    assert seen[0] == ([reserve()] * 7, {"total": "1.50"}, odd | {"z": [1e20, 0]})
    assert len(seen) == 2 and repr(seen[1]) == repr(seen[0])


def test_a_value_that_is_not_whole_is_refused_and_not_stored(db, start):
    def wrong() -> int:
        return "1"

    def cut() -> Hold:
        return DatedHold(Decimal(1), 2)

    def unknown() -> "Missing":  # noqa: F821
        raise AssertionError

    def unreadable() -> psycopg.Connection:
        raise AssertionError

    async def awaited():
        raise AssertionError

    refused = {
        "NUL": lambda: "\0",
        "surrogate": lambda: "\ud800",
        "nan": lambda: math.nan,
        "type object": object,
        "two keys": lambda: {1: 1, "1": 2},
        "nested deeper": lambda: functools.reduce(lambda inner, _: [inner], range(200), []),
        "at most 1 MiB": lambda: "x" * 2**20,
        "does not fit": wrong,
        "no value.day": cut,
        "cannot be read": unknown,
        "cannot be made from JSON": unreadable,
        "is async": awaited,
        "must be callable": 5,
    }

    def try_all(job):
        for message, function in refused.items():
            with pytest.raises(InvalidInput, match=message):
                job.step("same", function)
        return job.step("same", lambda: "fine")

    start(try_all)
    assert drain()[0].result == "fine"


def test_mistakes_get_clear_errors(app, start):
    def mistaken(job):
        def refused(message, method, *arguments):
            with pytest.raises(QueuetyError, match=message):
                method(*arguments)

        for name in ("", "x" * 256, "\0", 5):
            refused("a step's name must be", job.step, name, pytest.fail)
        refused("seconds or a timedelta", job.sleep, "nap", -1)
        refused("cannot be unique", job.run, "kid", app.prepare("kid").unique())
        refused(r"prepare\(\) returns, not the id", job.run, "kid", [49])
        job.step("once", int)
        refused("used twice", job.step, "once", pytest.fail)
        refused("used twice", job.sleep, "once", 1)
        refused("inside the function of step 'outer'", job.step, "outer", job.sleep, "nap", 1)
        refused("inside step 'outer'", job.step, "outer", lambda: job.transaction())
        refused("inside the function", job.transaction_step, "t", lambda _: job.receive("go"))
        with job.transaction():
            refused("inside transaction", job.receive, "go")
            refused("inside transaction", job.transaction_step, "t", pytest.fail)
        refused("has committed", job.step, "late", pytest.fail)

    async def blocking(job):
        with pytest.raises(QueuetyError, match="would block the event loop"):
            job.step("sync", pytest.fail)
        with pytest.raises(InvalidInput, match="make it `async def`"):
            await job.atransaction_step("sync", lambda conn: None)

    start(mistaken), start(blocking)
    assert [job.status for job in drain()] == ["completed"] * 2


def test_a_name_keeps_its_kind_but_a_step_may_become_a_transaction(start):
    def changing(job):
        if job.attempt == 1:
            job.step("a", lambda: 1), job.step("b", lambda: 2)
            raise KeyError
        assert job.transaction_step("a", lambda conn: 0) == 1
        job.receive("b")

    start(changing, max_attempts=2)
    [job] = drain(delayed=True, raise_errors=False)
    assert "'b' is stored as a step, and is now used as a receive" in job.last_error


def test_each_stored_step_starts_the_attempts_afresh(app, start):
    failed, attempts = set(), []

    def fail_once(n):
        if n not in failed:
            failed.add(n)
            raise KeyError

    def advancing(job):
        for n in range(4):
            job.step(f"step {n}", fail_once, n)
        attempts.append((job.attempt, job.max_attempts))
        raise ValueError

    id = start(advancing, max_attempts=2)
    drain(delayed=True, raise_errors=False)
    assert attempts == [(1, 2), (2, 2)] and app.get(id).status == "buried"
    assert app.retry(id, from_step="step 3")
    drain(delayed=True, raise_errors=False)
    assert attempts == [(1, 2), (2, 2)] * 2


@pytest.mark.parametrize("method", ["step", "transaction_step"])
def test_a_stale_attempt_stores_nothing(app, db, start, method):
    def cancelled(job):
        app.cancel(job.id)
        with pytest.raises(ClaimLost):
            getattr(job, method)("late", lambda *conn: 1)

    id = start(cancelled)
    assert drain(raise_errors=False)[0].status == "cancelled" and steps_of(db, id) == set()


def test_a_handler_that_swallows_a_wait_does_not_complete(app, db, start):
    def returns(job):
        with suppress(BaseException):
            job.receive("go")
        return "done"

    def commits(job):
        returns(job)
        with job.transaction():
            pass

    def goes_on(job):
        try:
            job.receive("go")
        finally:
            job.step("release", int)

    async def trips(job):
        [answer] = await asyncio.gather(job.areceive("go"), return_exceptions=True)
        return answer["by"]

    settings = {"retry_on": KeyError, "max_attempts": 1, "middleware": [ThrottlesExceptions(1)]}
    ids = [start(function, **settings) for function in (returns, commits, goes_on, trips)]
    assert [(job.status, job.attempts) for job in drain()] == [("pending", 0)] * 4
    assert steps_of(db, ids[2]) == set()
    for id in ids:
        app.signal(id, "go", {"by": "ops"})
    assert [job.status for job in drain()] == ["completed"] * 4


async def with_gather(*branches):
    await asyncio.gather(*branches)


async def with_task_group(*branches):
    async with asyncio.TaskGroup() as group:
        for branch in branches:
            group.create_task(branch)


async def with_wait(*branches):
    await asyncio.wait([asyncio.create_task(branch) for branch in branches])


async def with_all_three(first, *others):
    await with_task_group(with_gather(asyncio.wait_for(first, 60), with_wait(*others)))


@pytest.mark.parametrize("together", [with_gather, with_task_group, with_wait, with_all_three])
def test_branches_go_as_far_as_they_can_before_a_wait_unwinds(
    app, db, start, monkeypatch, together
):
    monkeypatch.setattr(parking, "PATIENCE", math.inf)  # so it has to see that they have stopped
    events = []

    async def busy(job):
        await asyncio.sleep(0.05)
        await job.astep("slow", time.sleep, 0.05)
        await asyncio.sleep(0.05)
        await job.astep("next", events.append, "next")
        await job.areceive("second")
        await job.astep("last", int)

    async def branching(job):
        try:
            await together(job.areceive("first"), busy(job))
        finally:
            events.append("unwound")

    id = start(branching)
    drain()
    assert events == ["next", "unwound"]
    app.signal(id, "second")
    assert drain()[0].status == "pending"
    assert steps_of(db, id) == {"slow", "next", "second", "last"}
    app.signal(id, "first")
    assert drain()[0].status == "completed"


@pytest.mark.parametrize("threads", [1, 2])
def test_threads_go_as_far_as_they_can_too(app, db, start, threads):
    def threaded(job):
        def busy():
            time.sleep(0.1)
            job.step("late", int)
            job.receive("second")

        def wait():
            try:
                job.receive("first")
            finally:
                job.step("too early", int)

        with ThreadPoolExecutor(threads) as pool:
            futures = [pool.submit(wait), pool.submit(busy)]
            time.sleep(0.05)
            job.step("main", int)
            for future in futures:
                future.result()

    id = start(threaded)
    drain()
    app.signal(id, "second")
    assert drain()[0].status == "pending" and steps_of(db, id) == {"main", "late", "second"}


def test_a_sync_handler_can_branch_on_an_event_loop_of_its_own(db, start):
    async def busy(job):
        await asyncio.sleep(0.05)
        await job.astep("late", int)

    id = start(lambda job: asyncio.run(with_gather(job.areceive("go"), busy(job))))
    assert drain()[0].status == "pending" and steps_of(db, id) == {"late"}


def test_branches_that_are_blocked_or_endless_do_not_keep_the_slot(start, monkeypatch):
    monkeypatch.setattr(parking, "PATIENCE", 0.05)

    async def limited(job):
        one_at_a_time = asyncio.Semaphore()

        async def nap(name):
            async with one_at_a_time:
                await job.asleep(name, DAY)

        try:
            await asyncio.gather(nap("a"), nap("b"), endless := asyncio.create_task(pulse()))
        finally:
            await asyncio.wait([endless])

    async def pulse():
        while not stopped:
            await asyncio.sleep(0.01)

    stopped = []
    start(limited)
    assert drain(advance=DAY)[0].status == "pending"
    stopped.append(True)
    assert drain(advance=DAY)[0].status == "completed"


def test_the_steps_of_many_branches_do_not_lock_each_other_out(app, start):
    app.register("echo", lambda payload: payload)

    async def echo(conn, n):
        return n

    async def wide(job):
        return await asyncio.gather(
            *(job.astep(f"step {n}", int, n) for n in range(20)),
            *(job.atransaction_step(f"transaction {n}", echo, n) for n in range(20, 25)),
            *(job.arun(f"run {n}", ("echo", n)) for n in range(25, 30)),
        )

    start(wide)
    assert drain()[0].result == list(range(30))


def test_the_loser_of_a_race_can_be_cancelled(app, start):
    async def race(job):
        tasks = [asyncio.create_task(job.areceive(name)) for name in ("yes", "no")]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        answer = done.pop().result()
        pending.pop().cancel()
        return await job.astep("answer", str, answer)

    id = start(race)
    drain()
    app.signal(id, "no", "too dear")
    assert drain()[0].result == "too dear"


def test_a_step_that_fails_beside_a_wait_fails_the_attempt(app, start):
    async def tasks(job):
        await asyncio.gather(job.areceive("go"), job.astep("bad", int, "x"))

    def threads(job):
        with ThreadPoolExecutor(2) as pool:
            failed = pool.submit(job.step, "bad", int, "x")
            pool.submit(job.receive, "go")
        failed.result()

    async def patient(job):  # it has asked to hear of the failure only with the signal
        _, failed = await asyncio.gather(
            job.areceive("go"), job.astep("bad", int, "x"), return_exceptions=True
        )
        raise failed

    ids = [start(function) for function in (tasks, threads, patient)]
    drain(raise_errors=False)
    app.signal(ids[2], "go")
    drain(raise_errors=False)
    assert all(app.get(id).last_error.startswith("ValueError") for id in ids)


def test_a_childs_failure_can_be_caught_and_otherwise_buries_at_once(app, start):
    broken, caught = [True], []

    @app.handler("child")
    def child(payload):
        if broken:
            raise Bury("out of stock")
        return "shipped"

    def compensates(job):
        try:
            job.run("ship", "child")
        except JobFailed as error:
            caught.append((error.type_name, error.message, error.job.handler, error.job.status))
        job.sleep("rest", DAY)

    async def gives_up(job):
        await with_task_group(job.arun("ship", ["child"]))

    def waits_for_another(job):
        app.wait(buried)

    app.register("odd", lambda payload: object())

    def reads_lost(job):
        with pytest.raises(ResultLost):
            job.run("odd", "odd")

    first, buried = start(compensates), start(gives_up, retry_on=JobFailed)
    lost = start(reads_lost)
    drain(raise_errors=False)
    assert (app.get(buried).status, app.get(buried).attempts) == ("buried", 1)
    other = start(waits_for_another)
    drain(raise_errors=False)
    assert app.get(other).status == "pending" and app.cancel(other)
    broken.clear()
    app.retry(buried)
    drain(advance=DAY)
    assert {app.get(id).status for id in (first, buried, lost)} == {"completed"}
    assert caught == [("Bury", "out of stock", "child", "buried")] * 2


def test_under_dispatch_sync_a_step_is_a_call_and_a_wait_an_error(app):
    @app.handler("inline")
    def inline(payload):
        job = current_job()
        assert job.step("any", lambda: app) is app
        assert job.transaction_step("t", lambda conn: conn.execute("SELECT 1").fetchone()) == (1,)
        job.sleep("nap", 1)

    async def in_an_async_test():
        app.dispatch_sync("inline")

    with pytest.raises(QueuetyError, match="cannot wait under dispatch_sync"):
        asyncio.run(in_an_async_test())


def test_a_signal_joins_the_senders_transaction_and_a_fake_records_it(app, dsn, start):
    id = start(lambda job: job.receive("go"))
    with psycopg.connect(dsn) as conn:
        assert app.signal(id, "go", "undone", conn=conn)
        conn.rollback()
        with fake(app) as faked:
            assert app.signal(id, "go", ("faked",))
            with pytest.raises(InvalidInput, match="at most 1 MiB"):
                app.signal(id, "go", "x" * 2**20)
        with app.using(conn):
            app.signal(id, "go", "kept")
        assert drain()[0].status == "pending"
    assert drain()[0].result == "kept"
    assert [(each.id, each.name, each.value) for each in faked.signals] == [(id, "go", ["faked"])]
