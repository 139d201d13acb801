"""Enforces time limits from inside the process, and finds handlers that will not stop.

When the whole process is frozen, the supervisor does it instead.
"""

import asyncio
import math
import time
from collections.abc import Callable

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.failures import describe
from queuety_pg.values.errors import ClaimLost
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.shared_state import TICKS
from queuety_pg.worker.slot import Slot

_TICK = 0.1
_LOOP_BLOCKED_AFTER = 0.5
_TIME_TO_CLEAN_UP = 1.0  # after this a handler's programs are killed, as it may be waiting for one
_TIME_TO_STOP = 2.0


class TimeoutMonitor:
    def __init__(
        self,
        executor: Executor,
        on_overdue: Callable[[Attempt], None],
        on_stuck: Callable[[Attempt], None],
    ) -> None:
        self._executor = executor
        self._on_overdue = on_overdue
        self._on_stuck = on_stuck
        self._told_to_stop_at: dict[Attempt, float] = {}
        self._pinged_loop_at: float | None = None
        # Jobs that will not end in this process. They ignore the order to stop, or they need the
        # event loop and such a job is blocking it.
        self.stuck: set[Attempt] = set()

    async def run(self) -> None:
        while True:
            self._executor.shared.header[TICKS] += 1
            self._check(time.monotonic())
            await asyncio.sleep(_TICK)

    def _check(self, now: float) -> None:
        running = self._executor.running()
        blocker = self._loop_blocker(running, now)
        told_at = {}
        for slot, attempt in running:
            is_held_up = blocker not in (None, attempt) and bool(slot.tasks)
            if attempt.stop_reason is None and now > attempt.deadline:
                self._expire(slot, attempt, is_held_up)
            if attempt.stop_reason is not None and not is_held_up:
                told_at[attempt] = self._told_to_stop_at.get(attempt, now)
                if now - told_at[attempt] > _TIME_TO_CLEAN_UP and attempt not in self.stuck:
                    slot.kill_programs(attempt)
        self._told_to_stop_at = told_at

        ignoring = {attempt for attempt, since in told_at.items() if now - since > _TIME_TO_STOP}
        newly_stuck, self.stuck = ignoring - self.stuck, ignoring
        if blocker in ignoring:
            self.stuck |= {attempt for slot, attempt in running if slot.tasks}
        for attempt in newly_stuck:
            self._on_stuck(attempt)

    def _expire(self, slot: Slot, attempt: Attempt, is_held_up: bool) -> None:
        if is_held_up:  # another job kept it from running, so it is released and not failed
            slot.share_deadline(math.inf)
            self._executor.stop([attempt], ClaimLost("another job blocked the event loop"))
            return
        timeout = attempt.timed_out()
        # A handler that has failed already, and whose leftovers overran, keeps its own error.
        attempt.failure = attempt.failure or describe(timeout, slot.stack())
        self._executor.stop([attempt], timeout)
        self._on_overdue(attempt)

    def _loop_blocker(self, running: list[tuple[Slot, Attempt]], now: float) -> Attempt | None:
        """The job whose coroutine is blocking the event loop, if one is."""
        loop = self._executor.loop
        if self._pinged_loop_at is None:
            if any(slot.tasks for slot, _ in running):
                self._pinged_loop_at = now
                loop.call_soon_threadsafe(setattr, self, "_pinged_loop_at", None)
        elif now - (self._pinged_loop_at or now) > _LOOP_BLOCKED_AFTER:
            task = asyncio.current_task(loop)
            return next((attempt for slot, attempt in running if task in slot.tasks), None)
        return None
