"""Room for one job at a time, on a thread of its own or on the event loop."""

import asyncio
import contextvars
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from queuety_pg.attempt import Attempt, running_attempt
from queuety_pg.errors import Snooze
from queuety_pg.payloads import encode_anything
from queuety_pg.worker.failures import describe
from queuety_pg.worker.pipeline import run_on_loop, run_on_thread

if TYPE_CHECKING:
    from queuety_pg.worker.executor import Executor

MAX_RESULT_BYTES = 1024 * 1024


class Interrupted(BaseException):
    """Raised inside a handler that must stop. `except Exception` lets it by."""


class Slot:
    def __init__(self, executor: "Executor", index: int) -> None:
        self._executor = executor
        self.index = index
        self.attempt: Attempt | None = None
        self.tasks: list[asyncio.Task[Any]] = []
        self._thread: threading.Thread | None = None
        self._inbox: SimpleQueue[Attempt | None] = SimpleQueue()
        self._errands: list[SimpleQueue[Callable[[], None] | None]] = []
        # Held to raise into the thread, and by the thread to declare that it is too late for that.
        self._arming = threading.Lock()
        self._is_armed = False

    def start(self, attempt: Attempt) -> None:
        if attempt.handler in self._executor.on_loop:
            self._executor.loop.call_soon_threadsafe(self._start_task, attempt)
            return
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._work, name=f"job-{self.index}", daemon=True
            )
            self._thread.start()
        self._inbox.put(attempt)

    def close(self) -> None:
        self._inbox.put(None)

    def _begin(self, attempt: Attempt) -> None:
        executor = self._executor
        attempt.time_limit = attempt.timeout or executor.default_timeout
        attempt.started_at = now = time.monotonic()
        attempt.deadline = executor.board.deadlines[self.index] = now + attempt.time_limit
        executor.board.job_ids[self.index] = attempt.id
        self.attempt = attempt
        running_attempt.set(attempt)
        if attempt.verdict is not None:
            raise Interrupted

    def _end(self, attempt: Attempt, result: object) -> Attempt | None:
        """Hands in the attempt, and returns the next one for this slot."""
        now = time.monotonic()
        attempt.seconds = now - attempt.started_at
        if now > attempt.deadline and attempt.verdict is None:
            attempt.verdict = attempt.timed_out()
            attempt.failure = describe(attempt.verdict)
        if attempt.verdict is None:
            try:
                if result is not None:
                    attempt.result = encode_anything(result, MAX_RESULT_BYTES)
            except BaseException as error:  # from the result's own methods
                attempt.result = encode_anything(f"[{type(error).__name__} while storing]", 1000)
            if attempt.error is not None and not isinstance(attempt.error, Snooze):
                attempt.failure = describe(attempt.error)
        self.attempt = None
        self._executor.board.job_ids[self.index] = 0
        return self._executor.hand_in(self, attempt)

    def _work(self) -> None:
        on_loop = self._executor.on_loop
        while (attempt := self._inbox.get()) is not None:
            while attempt is not None and attempt.handler not in on_loop:
                attempt = contextvars.Context().run(self._run_on_thread, attempt)
            if attempt is not None:
                self.start(attempt)

    def _run_on_thread(self, attempt: Attempt) -> Attempt | None:
        result = None
        # An interruption comes at most once, but at any point before _disarm has returned.
        try:
            try:
                self._is_armed = True
                self._begin(attempt)
                result = run_on_thread(attempt, self._executor.handlers[attempt.handler], self)
            except BaseException as error:
                attempt.error = error
            self._disarm(attempt)
        except Interrupted:
            self._disarm(attempt)
        while self.tasks:  # its async parts were cancelled too, but may not have stopped yet
            time.sleep(0.01)
        self._errands.clear()
        return self._end(attempt, result)

    def _disarm(self, attempt: Attempt) -> None:
        with self._arming:
            self._is_armed = False
        if attempt.verdict is not None:
            self._raise_in_thread(None)  # withdraws one that has not been delivered

    def _start_task(self, attempt: Attempt) -> None:
        task = self._executor.loop.create_task(
            self._run_on_loop(attempt), context=contextvars.Context()
        )
        self.tasks = [task]

    async def _run_on_loop(self, attempt: Attempt) -> None:
        result = None
        try:
            self._begin(attempt)
            result = await run_on_loop(attempt, self._executor.handlers[attempt.handler], self)
        except BaseException as error:
            attempt.error = error
        self.tasks = []
        if (following := self._end(attempt, result)) is None:
            return
        if following.handler in self._executor.on_loop:
            self._start_task(following)
        else:
            self.start(following)

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        """Runs it on the loop, while this thread runs the sync code that it calls in turn."""
        outcome: Future[Any] = Future()
        errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        attempt = self.attempt

        async def settle() -> None:
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:  # SystemExit would otherwise stop the loop
                outcome.set_exception(error)

        def finish(task: asyncio.Task[None]) -> None:
            self.tasks.remove(task)
            if not outcome.done():  # cancelled before its first step
                outcome.set_exception(Interrupted())
            errands.put(None)

        def begin() -> None:
            self.tasks.append(task := asyncio.create_task(settle()))
            task.add_done_callback(finish)
            if attempt is None or attempt.verdict is not None:
                task.cancel()

        self._errands.append(errands)
        self._executor.loop.call_soon_threadsafe(begin, context=contextvars.copy_context())
        while (errand := errands.get()) is not None:
            errand()
        self._errands.pop()
        return outcome.result()

    async def on_thread(self, function: Callable[[], Any]) -> Any:
        done: Future[tuple[Any, BaseException | None]] = Future()
        context = contextvars.copy_context()

        def errand() -> None:
            if done.set_running_or_notify_cancel():
                try:
                    done.set_result((context.run(function), None))
                except BaseException as error:
                    done.set_result((None, error))

        self._errands[-1].put(errand)
        result, error = await asyncio.wrap_future(done)
        if error is not None:
            raise error
        return result

    def interrupt(self, attempt: Attempt) -> None:
        """Asks the attempt's code to stop. A thread notices only between bytecodes."""
        with self._arming:
            if self._is_armed and self.attempt is attempt:
                self._raise_in_thread(Interrupted)
        self._executor.loop.call_soon_threadsafe(self._cancel_tasks, attempt)

    def _cancel_tasks(self, attempt: Attempt) -> None:
        if self.attempt is attempt:
            for task in self.tasks:
                task.cancel()

    def _raise_in_thread(self, error: type[BaseException] | None) -> None:
        assert self._thread is not None and self._thread.ident is not None
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread.ident), error and ctypes.py_object(error)
        )

    def stack(self) -> list[traceback.FrameSummary]:
        """Where the running job stands now."""
        if tasks := self.tasks[-1:]:
            frames = []
            step: Any = tasks[0].get_coro()
            while frame := getattr(step, "cr_frame", None):
                frames.append((frame, frame.f_lineno))
                step = step.cr_await
            return traceback.StackSummary.extract(frames)
        frame = sys._current_frames().get(self._thread.ident or 0) if self._thread else None
        return traceback.extract_stack(frame) if frame else []
