"""Running an attempt, as the worker, drain() and dispatch_sync all do."""

import asyncio
import threading
from contextlib import closing

import msgspec
import pytest

from queuety_pg import ClaimLost, JobTimeout, Queuety, QueuetyError, Snooze, current_job
from queuety_pg.running import execute
from queuety_pg.running.bridge import Bridge
from queuety_pg.running.handler import Handler, is_async
from tests.unit.attempts import attempt


def run(job, function, *layers):
    with closing(Bridge()) as bridge:
        return execute.execute(
            job, Handler("h", function, is_async(function), layers=layers), bridge
        )


async def double(number):
    await asyncio.sleep(0)
    return [2 * number, current_job().id]


@pytest.mark.parametrize("function", [double, lambda number: double(number)])
def test_the_value_is_returned_and_kept_as_json(function):
    job = attempt(id=5, payload=msgspec.Raw(b"21"))
    assert run(job, function) == [42, 5]
    assert (bytes(job.result), job.error) == (b"[42,5]", None)
    with pytest.raises(QueuetyError, match="outside a job"):
        current_job()


def test_an_error_is_kept_and_described_without_our_own_frames():
    job = attempt()
    run(job, lambda payload: {}["sku"])
    assert (job.failure["type"], job.failure["message"]) == ("KeyError", "'sku'")
    assert __file__ in job.failure["traceback"] and execute.__file__ not in job.failure["traceback"]


def test_a_snooze_is_no_failure():
    def snooze(payload):
        raise Snooze(1)

    run(job := attempt(), snooze)
    assert isinstance(job.error, Snooze) and job.failure is None


def test_an_attempt_that_was_told_to_stop_does_not_start():
    started = []
    run(attempt(stop_reason=ClaimLost()), started.append)
    assert started == []


def test_a_value_that_comes_after_the_deadline_is_a_timeout():
    execute.begin(job := attempt(), time_limit=-1)
    execute.end(job, Handler("h", print), "too late")
    assert isinstance(job.stop_reason, JobTimeout) and job.result is None


def test_sync_parts_share_the_callers_thread_and_async_parts_another():
    threads = []

    def sync_layer(job, next):
        threads.append(threading.current_thread())
        return next(job)

    async def async_layer(job, next):
        threads.append(threading.current_thread())
        return await next(job)

    assert run(attempt(), lambda payload: "done", *[async_layer, sync_layer] * 2) == "done"
    loop, here = threads[0], threading.current_thread()
    assert threads == [loop, here, loop, here] and loop is not here and not loop.is_alive()


def test_dispatch_sync_needs_no_database_and_leaves_the_value_as_it_is(monkeypatch):
    class Lazy:
        def __repr__(self):
            touched.append(True)
            return "as a query set would, it has just run its query"

    touched, value = [], Lazy()
    monkeypatch.setenv("QUEUETY_POOL_SIZE", "not a number")
    with Queuety() as app:
        app.register("h", lambda payload: value, middleware=[lambda job, next: "skipped"])
        assert app.dispatch_sync("h") is value
    assert touched == []


@pytest.mark.parametrize("is_async", [False, True])
def test_dispatch_sync_raises_an_error_with_its_own_context(is_async):
    def look_up(payload):
        try:
            return {}["the root cause"]
        except KeyError:
            raise ValueError  # noqa: B904

    async def look_up_async(payload):
        look_up(payload)

    async def dispatch_instead():
        try:
            raise ConnectionError
        except ConnectionError:
            await app.adispatch_sync("h") if is_async else app.dispatch_sync("h")

    with Queuety() as app, pytest.raises(ValueError) as raised:
        app.register("h", look_up_async if is_async else look_up)
        asyncio.run(dispatch_instead())
    assert isinstance(raised.value.__context__, KeyError)
