"""Async handlers whose branches race, replay, fail and are cancelled."""

import asyncio
import math
import threading
import time
from contextlib import suppress

import pytest

from queuety_pg import current_job
from queuety_pg.running.steps import line, parking
from queuety_pg.testing import drain

DAY = 86400


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """So a test hangs unless its branches are seen to have stopped."""
    monkeypatch.setattr(parking, "PATIENCE", math.inf)


@pytest.fixture
def start(app):
    def start(function, **settings):
        async def handler(payload):
            return await function(current_job())

        app.register(function.__name__, handler, **{"timeout": 20, **settings})
        return app.dispatch(function.__name__)

    return start


def work_until_done(app, id):
    async def main():
        async with app.worker():
            return await app.await_(id, 15)

    return asyncio.run(main())


async def race(*branches):
    tasks = [asyncio.create_task(branch) for branch in branches]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    return tasks


@pytest.mark.parametrize("place", ["handler", "background", "own loop"])
def test_a_suspended_wait_does_not_win_a_race(app, start, place):
    winners, seen = [], []

    async def decide(job):
        approval, timer = await race(job.areceive("approve"), job.asleep("late", DAY))
        winners.append("approved" if approval.done() else "late")
        approval.cancel(), timer.cancel()

    async def in_background(job):
        task = asyncio.create_task(decide(job))
        await job.areceive("end")
        await task

    def watch(job, next):
        try:
            next(job)
        except BaseException as error:
            seen.append(type(error).__name__)
            raise

    if place == "own loop":
        app.register("own", lambda _: asyncio.run(decide(current_job())), middleware=[watch])
        id = app.dispatch("own")
    else:
        id = start(decide if place == "handler" else in_background, middleware=[watch])
    assert drain()[0].status == "pending" and (winners, seen) == ([], ["Suspended"])
    app.signal(id, "end")
    assert drain(advance=DAY)[0].status == "completed" and winners == ["late"]


def test_a_replay_ends_steps_in_their_first_order(app, start):
    orders = []

    async def collect(job):
        async def quote(n):
            await turns[n].wait()
            return n

        turns, order = [asyncio.Event() for _ in range(4)], []
        turns[3].set()
        for done in asyncio.as_completed([job.astep(f"q{n}", quote, n) for n in range(4)]):
            order.append(n := await done)
            assert await job.astep(f"save {len(order)}", int, n) == n
            turns[n - 1].set()
        orders.append(order)
        await job.asleep("rest", DAY)

    start(collect)
    drain(advance=DAY, timeouts=True)
    assert orders == [[3, 2, 1, 0]] * 2


def test_outcomes_of_all_kinds_that_end_together_replay_in_the_same_order(app, start):
    orders = []
    app.register("echo", lambda payload: payload)

    async def nothing(*conn):
        pass

    async def crowd(job):
        async def note(method, name, *arguments):
            await method(name, *arguments)
            order.append(name)

        order = []
        await asyncio.gather(
            *(note(job.astep, f"step {-n}", nothing) for n in range(30)),
            *(note(job.astep, f"thread {n}", time.sleep, n / 500) for n in range(20)),
            *(note(job.atransaction_step, f"transaction {n}", nothing) for n in range(8)),
            *(note(job.asleep, f"sleep {n}", 0) for n in range(8)),
        )
        orders.append(order)
        await job.arun("child", "echo")

    work_until_done(app, start(crowd))
    assert len(orders) >= 2 and orders[0] == orders[-1]


def test_a_replay_passes_over_a_step_that_a_deploy_has_dropped(start):
    names = ["a", "dropped", "b"]

    async def deployed(job):
        values = await asyncio.gather(*(job.astep(name, str, name) for name in names))
        await job.asleep("rest", DAY)
        return values

    start(deployed)
    drain()
    names[:] = ["new", "b", "a"]
    assert drain(advance=DAY, timeouts=True)[0].result == names


@pytest.mark.parametrize("at_once", [False, True])
def test_the_loser_of_a_race_takes_no_signal(app, start, at_once):
    async def rounds(job):
        got = []
        for n in range(4):
            tasks = await race(*(job.areceive(f"{s} {n}", signal=s) for s in ("add", "remove")))
            got.append(next(task.result() for task in tasks if task.done()))
            await asyncio.sleep(0.02)
            for task in tasks:
                task.cancel()
        return got

    id = start(rounds)
    for n, name in enumerate(["remove", "add", "add", "remove"]):
        if not at_once:
            drain()
        app.signal(id, name, n)
    assert drain()[0].result == ([1, 2, 0, 3] if at_once else [0, 1, 2, 3])


def test_parked_waits_end_while_other_branches_run_steps(app, start, monkeypatch):
    monkeypatch.setattr(line, "_ASK_AGAIN_AFTER", 0.01)

    async def watching(job):
        waits = [asyncio.create_task(w) for w in (job.areceive("abort"), job.asleep("nap", 0.3))]
        await job.astep("first", asyncio.sleep, 0.1)
        await app.asignal(job.id, "abort", "enough")
        for n in range(200):
            if all(wait.done() for wait in waits):
                return waits[0].result()
            await job.astep(f"step {n}", asyncio.sleep, 0.02)

    assert work_until_done(app, start(watching)) == "enough"


@pytest.mark.parametrize("waits", [False, True])
def test_an_attempt_lasts_as_long_as_the_thread_of_a_cancelled_step(app, start, waits):
    events, has_begun = [], threading.Event()

    def charge():
        events.append("begin")
        has_begun.set()
        time.sleep(0.3)
        events.append(app.get(id).status)

    async def impatient(job):
        has_begun.clear()
        task = asyncio.create_task(job.astep("charge", charge))
        await asyncio.to_thread(has_begun.wait)
        task.cancel()
        if waits:
            await job.arun("child", "echo")

    app.register("echo", lambda payload: payload)
    work_until_done(app, id := start(impatient))
    assert events == ["begin", "processing"] * (1 + waits)


@pytest.mark.parametrize("in_worker", [False, True])
def test_a_running_step_is_stored_although_its_sibling_fails(app, start, in_worker):
    events = []

    def charge():
        time.sleep(0.2)
        events.append("charged")

    async def mail():
        if not events:
            events.append("failed")
            raise OSError

    async def pay(job):
        await job.astep("charge", charge)
        await job.astep("next", events.append, "next")

    async def order(job):
        await asyncio.gather(pay(job), job.astep("mail", mail))
        events.append("done")

    id = start(order, max_attempts=2, backoff=[0])
    work_until_done(app, id) if in_worker else drain(raise_errors=False)
    assert events == ["failed", "charged", "next", "done"]


def test_a_sibling_that_never_ends_does_not_turn_a_failure_into_a_timeout(app, start):
    async def order(job):
        await asyncio.gather(job.astep("hang", asyncio.Event().wait), job.astep("bad", int, "x"))

    id = start(order, max_attempts=1, timeout=1)
    with suppress(Exception):
        work_until_done(app, id)
    assert app.get(id).last_error.startswith("ValueError")


def test_branches_behind_a_semaphore_or_as_completed_are_seen_to_have_stopped(app, start):
    async def limited(job):
        async def nap(n):
            async with two:
                await job.asleep(f"nap {n}", DAY)

        async def late():
            await asyncio.sleep(0.05)
            await job.asleep("late", 3 * DAY)

        two = asyncio.Semaphore(2)
        for done in asyncio.as_completed([late(), *map(nap, range(6))]):
            await done

    start(limited, timeout=DAY)
    assert drain(advance=3 * DAY)[0].status == "completed"


def test_a_branch_that_is_cut_short_is_logged(start, monkeypatch, caplog):
    monkeypatch.setattr(parking, "PATIENCE", 0.05)

    async def dawdling(job):
        await asyncio.gather(job.areceive("abort"), asyncio.sleep(DAY))

    start(dawdling)
    assert drain()[0].status == "pending"
    assert "suspended at 'abort'" in caplog.text and "put slow work in a step" in caplog.text


@pytest.mark.parametrize("first", ["signal", "deadline", "child"])
def test_a_race_is_won_by_what_happened_first_however_late_the_worker(app, db, start, first):
    async def decide(job):
        rivals = {
            "other": job.areceive("other"),
            "deadline": job.asleep("deadline", DAY),
            "signal": job.areceive("signal"),
            "child": job.arun("child", app.prepare("child", queue="children")),
        }
        tasks = await race(*rivals.values())
        return [name for name, task in zip(rivals, tasks, strict=True) if not task.cancel()]

    events = {
        "signal": lambda: app.signal(id, "signal"),
        "deadline": db.make_due,
        "child": lambda: drain(app, queues=["children"]),
    }
    app.register("child", lambda payload: None)
    id = start(decide)
    drain(app, queues=["default"])
    events.pop(first)()
    for later in events.values():
        later()
    app.signal(id, "other")
    drain(app)
    assert app.get(id).result == [first]


@pytest.mark.parametrize("has_own_loop", [False, True])
def test_async_middleware_is_no_branch_of_a_sync_handler(app, has_own_loop):
    async def passing(job, next):
        return await next(job)

    @app.handler("h", middleware=[passing], timeout=60)
    def handler(payload):
        job = current_job()
        asyncio.run(job.asleep("nap", 0.05)) if has_own_loop else job.sleep("nap", 0.05)
        return "rested"

    assert work_until_done(app, app.dispatch("h")) == "rested"
