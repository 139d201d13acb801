"""Runs a job's sync parts on one thread, and its async parts on one event loop."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from queuety_pg.running.forks import ForkBarrier


class Interrupted(BaseException):
    """Raised inside a handler that must stop. `except Exception` does not catch it."""


class LoopThread:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.loop = self._runner.get_loop()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="async-jobs", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        with self._runner:
            while not self._is_closed:
                # These come from a task that a handler started.
                with suppress(SystemExit, KeyboardInterrupt), ForkBarrier():
                    self.loop.run_forever()

    def close(self) -> None:
        def stop() -> None:
            self._is_closed = True
            self.loop.stop()

        self.loop.call_soon_threadsafe(stop)
        self._thread.join()


class Bridge:
    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Without a loop, it starts one of its own when it first needs it."""
        self._loop = loop
        self.own_loop: LoopThread | None = None
        self.tasks: list[asyncio.Task[Any]] = []  # the job's async parts that are running
        self.is_stopped: Callable[[], bool] = lambda: False  # if so, no async part may start
        # One queue for each wait_for that the thread is inside, the innermost last.
        self._sync_calls: list[SimpleQueue[Callable[[], None] | None]] = []
        self._calls_on_thread = 0  # of on_thread(), that are running

    @property
    def innermost_task(self) -> asyncio.Task[Any] | None:
        """None if the job's innermost part is sync."""
        return self.tasks[-1] if len(self.tasks) > self._calls_on_thread else None

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        """Runs it on the loop, while this thread runs the sync code that it calls in turn."""
        if self._loop is None:
            self.own_loop = LoopThread()
            self._loop = self.own_loop.loop
        outcome: Future[Any] = Future()
        sync_calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

        async def settle() -> None:
            try:
                with ForkBarrier():
                    outcome.set_result(await awaitable)
            except BaseException as error:  # SystemExit would otherwise stop the loop
                outcome.set_exception(error)

        def finish(task: asyncio.Task[None]) -> None:
            self.tasks.remove(task)
            if not outcome.done():  # it was cancelled before its first step
                outcome.set_exception(Interrupted())
            sync_calls.put(None)

        def start() -> None:
            self.tasks.append(task := asyncio.create_task(settle()))
            task.add_done_callback(finish)
            if self.is_stopped():
                task.cancel()

        self._sync_calls.append(sync_calls)
        self._loop.call_soon_threadsafe(start, context=contextvars.copy_context())
        while (call := sync_calls.get()) is not None:
            call()
        self._sync_calls.pop()
        return outcome.result()

    async def on_thread(self, function: Callable[[], Any]) -> Any:
        """Runs it on the thread that is in `wait_for`."""
        done: Future[tuple[Any, BaseException | None]] = Future()
        context = contextvars.copy_context()

        def call() -> None:
            if done.set_running_or_notify_cancel():
                self._calls_on_thread += 1
                try:
                    outcome: tuple[Any, BaseException | None] = context.run(function), None
                except BaseException as error:
                    outcome = None, error
                self._calls_on_thread -= 1
                done.set_result(outcome)

        self._sync_calls[-1].put(call)
        value, error = await asyncio.wrap_future(done)
        if error is not None:
            raise error
        return value

    def wait_until_idle(self) -> None:
        """After an interruption, the job's async parts were cancelled but may not have stopped."""
        while self.tasks:
            time.sleep(0.01)
        self._sync_calls.clear()
        self._calls_on_thread = 0

    def close(self) -> None:
        if self.own_loop is not None:
            self.own_loop.close()
