"""Room for one job at a time, on a thread of its own or on the event loop."""

import asyncio
import contextvars
import math
import threading
import time
import traceback
from queue import SimpleQueue
from typing import Protocol

from queuety_pg.running import execute, forks
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.bridge import Bridge
from queuety_pg.running.handler import Handler
from queuety_pg.running.interruption import InterruptibleRunner
from queuety_pg.worker.leftovers import (
    CHECK_INTERVAL,
    Leftovers,
    has_started_nothing,
    must_clean_up,
)
from queuety_pg.worker.ownership import owner_of
from queuety_pg.worker.shared_state import SharedState


class SlotPool(Protocol):
    handlers: dict[str, Handler]
    on_loop: set[str]  # the handlers that need no thread
    shared: SharedState
    default_timeout: float | None
    loop: asyncio.AbstractEventLoop

    def finish(self, slot: "Slot", attempt: Attempt) -> Attempt | None: ...


class Slot:
    def __init__(self, pool: SlotPool, index: int) -> None:
        self._pool = pool
        self._index = index
        self._deadlines, self._job_ids = pool.shared.deadlines, pool.shared.job_ids
        self.attempt: Attempt | None = None
        self._fork_depth = forks.depth
        self.bridge = Bridge(pool.loop)
        self.bridge.is_stopped = lambda: not self.attempt or self.attempt.stop_reason is not None
        self.tasks = self.bridge.tasks
        self.thread: threading.Thread | None = None
        self._inbox: SimpleQueue[Attempt | None] = SimpleQueue()
        self._runner = InterruptibleRunner()

    def start(self, attempt: Attempt) -> None:
        if attempt.handler in self._pool.on_loop:
            self._pool.loop.call_soon_threadsafe(self._start_task, attempt)
            return
        if self.thread is None:
            name = f"job-{self._index}"
            self.thread = threading.Thread(target=self._work, name=name, daemon=True)
            self.thread.start()
        self._inbox.put(attempt)

    def close(self) -> None:
        self._inbox.put(None)
        if attempt := self.attempt:
            self.kill_programs(attempt)

    def share_deadline(self, deadline: float) -> None:
        self._deadlines[self._index] = deadline

    def _begin(self, attempt: Attempt) -> Handler:
        """Call it in a new context, which ends with the attempt."""
        default = self._pool.default_timeout
        execute.begin(attempt, math.inf if default is None else attempt.timeout or default)
        self._deadlines[self._index] = attempt.deadline
        self._job_ids[self._index] = attempt.id
        self.attempt, attempt.slot = attempt, self
        running_attempt.set(attempt)
        return self._pool.handlers[attempt.handler]

    def _end(self, attempt: Attempt, handler: Handler, value: object) -> Leftovers | None:
        """Returns what must end as well before the slot is free, unless the attempt completed."""
        if forks.depth != self._fork_depth:
            forks.exit_child(attempt.error)
        execute.end(attempt, handler, value)
        if (attempt.error is None and attempt.stop_reason is None) or not must_clean_up(attempt):
            return None
        is_supervised = self._pool.shared.is_supervised
        if has_started_nothing(attempt, is_supervised):
            return None
        return Leftovers(attempt, owner_of(attempt), is_supervised)

    def _free(self, attempt: Attempt) -> Attempt | None:
        """Returns the next attempt for this slot, if one is waiting."""
        self.attempt = None
        if attempt.owner is not None:
            attempt.owner.has_ended = True
        self._job_ids[self._index] = 0
        return self._pool.finish(self, attempt)

    def _work(self) -> None:
        on_loop = self._pool.on_loop
        while (attempt := self._inbox.get()) is not None:
            while attempt is not None and attempt.handler not in on_loop:
                attempt = contextvars.Context().run(self._run_on_thread, attempt)
            if attempt is not None:
                self.start(attempt)

    def _run_on_thread(self, attempt: Attempt) -> Attempt | None:
        handler = self._begin(attempt)
        value = self._runner.run(attempt, handler, self.bridge)
        if leftovers := self._end(attempt, handler, value):
            while not leftovers.have_ended():
                time.sleep(CHECK_INTERVAL)
        return self._free(attempt)

    def _start_task(self, attempt: Attempt) -> None:
        job = self._run_on_loop(attempt)
        self.tasks.append(self._pool.loop.create_task(job, context=contextvars.Context()))

    async def _run_on_loop(self, attempt: Attempt) -> None:
        handler = self._begin(attempt)
        value = await execute.arun(attempt, handler, self.bridge)
        self.tasks.clear()
        self._free_on_loop(attempt, self._end(attempt, handler, value))

    def _free_on_loop(self, attempt: Attempt, leftovers: Leftovers | None) -> None:
        if leftovers and not leftovers.have_ended():  # a timer, since a task could be cancelled
            self._pool.loop.call_later(CHECK_INTERVAL, self._free_on_loop, attempt, leftovers)
            return
        if (following := self._free(attempt)) is None:
            return
        if following.handler in self._pool.on_loop:
            self._start_task(following)
        else:
            self.start(following)

    def interrupt(self, attempt: Attempt) -> None:
        """Asks the code of an attempt that has a `stop_reason` to stop.

        A thread notices only between bytecodes.
        """
        self._runner.interrupt(attempt)
        self._pool.loop.call_soon_threadsafe(self._cancel_tasks, attempt)

    def kill_programs(self, attempt: Attempt) -> None:
        if self.attempt is attempt and must_clean_up(attempt):
            owner_of(attempt).kill_programs()

    def _cancel_tasks(self, attempt: Attempt) -> None:
        if self.attempt is attempt:
            for task in self.tasks:
                task.cancel()

    def stack(self) -> list[traceback.FrameSummary]:
        """Where the running job stands now."""
        return self._runner.stack(self.tasks)
