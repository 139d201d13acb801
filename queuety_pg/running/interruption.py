"""Stopping a handler's sync code from another thread, and seeing where a job stands."""

import asyncio
import ctypes
import sys
import threading
import traceback
from collections.abc import Sequence
from typing import Any

from queuety_pg.running import execute
from queuety_pg.running.attempt import Attempt
from queuety_pg.running.bridge import Bridge, Interrupted
from queuety_pg.running.handler import Handler


class InterruptibleRunner:
    """Runs one attempt at a time, so that an interruption reaches only its handler."""

    def __init__(self) -> None:
        # An exception may be raised in the thread only while it is armed. The lock is held from
        # that check to the raise.
        self._arming = threading.Lock()
        self._armed_for: Attempt | None = None
        self.thread_id = 0

    def run(self, attempt: Attempt, handler: Handler, bridge: Bridge) -> Any:
        """As `execute.run`. It returns once the attempt's async parts have stopped too."""
        self.thread_id, value = threading.get_ident(), None
        # An interruption comes at most once, but at any point before the thread is disarmed.
        try:
            self._armed_for = attempt
            value = execute.run(attempt, handler, bridge)
            self._armed_for = None
            # Whoever interrupts sets the reason first. If there is none yet, they come too late.
            if attempt.stop_reason is not None:
                self._withdraw_interruption()
        except Interrupted:
            self._armed_for = None
            self._withdraw_interruption()
        if attempt.stop_reason is not None or bridge.tasks:
            bridge.wait_until_idle()
        return value

    def interrupt(self, attempt: Attempt) -> None:
        """For an attempt that has a `stop_reason`. A thread notices only between bytecodes."""
        with self._arming:
            if self._armed_for is attempt:
                raise_in_thread(self.thread_id, Interrupted)

    def _withdraw_interruption(self) -> None:
        """Waits for one that is being raised, and takes it back unless it has been delivered."""
        with self._arming:
            raise_in_thread(self.thread_id, None)

    def stack(self, tasks: Sequence[asyncio.Task[Any]]) -> list[traceback.FrameSummary]:
        """Where the running job stands now. `tasks` are its async parts, the innermost last."""
        if innermost := tasks[-1:]:
            frames = []
            step: Any = innermost[0].get_coro()
            while frame := getattr(step, "cr_frame", None):
                frames.append((frame, frame.f_lineno))
                step = step.cr_await
            return traceback.StackSummary.extract(frames)
        frame = sys._current_frames().get(self.thread_id)  # noqa: SLF001
        return traceback.extract_stack(frame) if frame else []


def raise_in_thread(thread_id: int, error: type[BaseException] | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread_id), error and ctypes.py_object(error)
    )
