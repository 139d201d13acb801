"""Gives claimed jobs to free slots, in order.

A slot that finishes takes the next job itself, so a run of quick jobs costs no hand-off between
threads. The deques are shared without a lock: their single operations are atomic.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.forks import with_barrier_inside_middleware
from queuety_pg.running.handler import Handler
from queuety_pg.values.errors import ClaimLost
from queuety_pg.worker.shared_state import SharedState
from queuety_pg.worker.slot import Slot

_LARGE = 16 * 1024  # thousands of smaller jobs together take little memory
_MOST_UNREPORTED_BYTES = 8 * 1024 * 1024


class Executor:
    def __init__(
        self,
        handlers: Mapping[str, Handler],
        shared: SharedState,
        default_timeout: float | None,
        loop: asyncio.AbstractEventLoop,
        on_slot_free: Callable[[], None],
    ) -> None:
        """Without a default timeout no job has a time limit, not even its own."""
        self.handlers = {name: with_barrier_inside_middleware(h) for name, h in handlers.items()}
        self.on_loop = {name for name, handler in handlers.items() if handler.fits_on_loop()}
        self.shared = shared
        self.default_timeout = default_timeout
        self.loop = loop
        self.waiting: deque[Attempt] = deque()
        # No job starts after this time, since another worker may have been given it by then.
        self.claims_hold_until = math.inf
        self.finished: deque[Attempt] = deque()
        self.unreported: dict[Attempt, int] = {}  # the sizes of large jobs that have ended
        self.slots = [Slot(self, index) for index in range(len(shared.job_ids))]
        self._free = self.slots[::-1]  # a stack, so that the same few threads are reused
        self._freeing = threading.Lock()
        self._on_slot_free = on_slot_free

    def submit(self, attempts: Iterable[Attempt], slots_to_spare: int = 0) -> None:
        self.waiting.extend(attempts)
        with self._freeing:
            while len(self._free) > slots_to_spare and (attempt := self._next()):
                self._free.pop().start(attempt)

    def finish(self, slot: Slot, attempt: Attempt) -> Attempt | None:
        """A slot calls this when its job has ended. Returns its next job, or marks it as free."""
        attempt.is_final = True
        if attempt.size > _LARGE:
            self.unreported[attempt] = attempt.size
        self.finished.append(attempt)
        if following := self._next():
            return following
        # We look again under the lock. A job that was submitted just now is then either taken
        # here, or finds this slot free.
        with self._freeing:
            if following := self._next():
                return following
            self._free.append(slot)
        self._on_slot_free()
        return None

    def is_backed_up(self) -> bool:
        """If so, no job starts until the database has taken some of the reports."""
        return sum(self.unreported.values()) > _MOST_UNREPORTED_BYTES

    def _next(self, is_to_start: bool = True) -> Attempt | None:
        if is_to_start and (
            time.monotonic() > self.claims_hold_until or (self.unreported and self.is_backed_up())
        ):
            return None
        try:
            return self.waiting.popleft()
        except IndexError:
            return None

    def take_waiting(self) -> list[Attempt]:
        return list(iter(lambda: self._next(is_to_start=False), None))

    def take_finished(self) -> list[Attempt]:
        return [self.finished.popleft() for _ in range(len(self.finished))]

    def running(self) -> list[tuple[Slot, Attempt]]:
        return [(slot, attempt) for slot in self.slots if (attempt := slot.attempt)]

    def stop(self, attempts: Iterable[Attempt], reason: BaseException) -> None:
        """Interrupts those that run, and keeps the others from starting."""
        stopping = {
            attempt
            for attempt in attempts
            if attempt.stop_reason is None
            and not (attempt.is_final and isinstance(reason, ClaimLost))
        }
        for attempt in stopping:
            attempt.stop_reason = reason
        for slot, attempt in self.running():
            if attempt in stopping:
                slot.interrupt(attempt)

    def close(self) -> None:
        for slot in self.slots:
            slot.close()
