"""Enforcing timeouts under `drain()`, which cannot kill its process as a worker would."""

import asyncio
import contextvars
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from queuety_pg.running import execute
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.bridge import Bridge, Interrupted
from queuety_pg.running.failures import describe
from queuety_pg.running.handler import Handler
from queuety_pg.running.interruption import InterruptibleRunner, raise_in_thread

_TICK = 0.02
_TIME_TO_STOP = 1.0


class EventLoop(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread_id: int


async def running_loop() -> EventLoop:
    return EventLoop(asyncio.get_running_loop(), threading.get_ident())


@contextmanager
def wakeable_main_thread() -> Iterator[None]:
    """A thread in `time.sleep` runs no bytecode, and so notices no interruption. A signal makes the
    main thread run its handler, where it does. SIGURG does nothing while it has no handler."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGURG, lambda number, frame: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGURG, signal.SIG_DFL if previous is None else previous)


class TimedExecution:
    """One attempt, with a bridge of its own, and a watch that stops it at its deadline."""

    def __init__(self, attempt: Attempt, handler: Handler, bridge: Bridge, loop: EventLoop) -> None:
        self._attempt = attempt
        self._handler = handler
        self._bridge = bridge
        self._loop = loop
        self._runner = InterruptibleRunner()
        self._ended = threading.Event()
        self._value: Any = None
        bridge.is_stopped = lambda: attempt.stop_reason is not None

    def run_here(self, time_limit: float) -> None:
        execute.begin(self._attempt, time_limit)
        watch = threading.Thread(target=self._watch, name="drain-timeouts", daemon=True)
        watch.start()
        self._run()
        watch.join()
        execute.end(self._attempt, self._handler, self._value)

    def run_on_new_thread(self, time_limit: float) -> None:
        """No signal can wake that thread, so it is left behind if it does not stop."""
        execute.begin(self._attempt, time_limit)
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[self._run], name="job", daemon=True).start()
        self._watch()
        execute.end(self._attempt, self._handler, self._value)

    def _run(self) -> None:
        token = running_attempt.set(self._attempt)
        try:
            self._value = self._runner.run(self._attempt, self._handler, self._bridge)
        finally:
            running_attempt.reset(token)
            self._ended.set()

    def _watch(self) -> None:
        attempt = self._attempt
        while time.monotonic() <= attempt.deadline:  # middleware may move it
            if self._ended.wait(_TICK):
                return
        timeout = attempt.timed_out()
        attempt.failure = describe(timeout, self._runner.stack(self._bridge.tasks))
        attempt.stop_reason = timeout
        if self._bridge.tasks and self._stop_async_parts():
            return
        self._runner.interrupt(attempt)
        _wake(self._runner.thread_id)
        self._ended.wait(_TIME_TO_STOP)

    def _stop_async_parts(self) -> bool:
        """Returns whether that has ended the attempt. They get a while to clean up, for which they
        may need the job's thread."""
        tasks, (loop, thread_id) = self._bridge.tasks, self._loop
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        give_up_at = time.monotonic() + _TIME_TO_STOP
        while tasks and time.monotonic() < give_up_at:
            time.sleep(_TICK)
        if asyncio.current_task(loop) in tasks:  # it blocks the loop, so nothing could cancel it
            raise_in_thread(thread_id, Interrupted)
            _wake(thread_id)
            return self._ended.wait(_TIME_TO_STOP)
        return self._ended.wait(_TICK)


def _wake(thread_id: int) -> None:
    if thread_id == threading.main_thread().ident:
        signal.pthread_kill(thread_id, signal.SIGURG)
