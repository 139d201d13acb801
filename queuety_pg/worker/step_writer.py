"""Stores the steps of all of a process's jobs. Those that come during one commit share the next.

It runs on the worker's own loop. Handlers only leave a ticket and wait, so neither an interruption
nor a cancellation can catch them holding something that other jobs need.
"""

import asyncio
import math
import threading
from collections import deque
from contextlib import suppress

from queuety_pg.database import queries
from queuety_pg.running import forks
from queuety_pg.running.attempt import Attempt
from queuety_pg.values.errors import DatabaseUnavailable, QueuetyError, TransientError
from queuety_pg.values.steps import Outcome
from queuety_pg.worker.connection import WorkerConnection

_ENTRIES_PER_CALL = 1000
_BYTES_PER_CALL = 2 * 1024 * 1024
_NOTICE_STOP_WITHIN = 0.05  # a thread that waits for a lock notices no interruption
# Among so many busy handlers, the writer lingers for so long. More have little to gain by it.
_FEWEST_TO_LINGER, _MOST_TO_LINGER, _LINGER = 3, 100, 0.001
_LOST = Outcome("lost")


class _Ticket:
    __slots__ = ("answer", "attempt", "bell", "entry")

    def __init__(
        self, attempt: Attempt, entry: queries.Row, bell: "threading.Lock | asyncio.Future[None]"
    ) -> None:
        self.attempt, self.entry, self.bell = attempt, entry, bell
        self.answer: Outcome | QueuetyError = _LOST

    def outcome(self) -> Outcome:
        if isinstance(self.answer, QueuetyError):
            raise self.answer
        return self.answer


class StepWriter:
    def __init__(self, dsn: str) -> None:
        self._connection = WorkerConnection(dsn, "steps")  # it connects on first use
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Ticket] = deque()
        self._has_work = asyncio.Event()
        self._wake_at = math.inf  # how many tickets the writer is asleep for; only it sets this
        self._is_closed = False
        self._fork_depth = forks.depth

    def store(self, attempt: Attempt, entry: queries.Row) -> Outcome:
        bell = threading.Lock()
        bell.acquire()
        ticket = self._submit(_Ticket(attempt, entry, bell))
        while not bell.acquire(timeout=_NOTICE_STOP_WITHIN):
            if attempt.stop_reason is not None or self._is_closed:
                break
        return ticket.outcome()

    async def astore(self, attempt: Attempt, entry: queries.Row) -> Outcome:
        bell: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        ticket = self._submit(_Ticket(attempt, entry, bell))
        if not self._is_closed:
            await bell
        return ticket.outcome()

    def _submit(self, ticket: _Ticket) -> _Ticket:
        if forks.depth != self._fork_depth:
            raise QueuetyError(
                "a forked process cannot store steps; start it inside a step instead"
            )
        self._waiting.append(ticket)
        if len(self._waiting) >= self._wake_at:
            with suppress(RuntimeError):  # the worker has ended
                self._loop.call_soon_threadsafe(self._has_work.set)
        return ticket

    async def run(self) -> None:
        batch: list[_Ticket] = []
        try:
            while True:
                await self._until_waiting(1)
                await self._write(batch := self._take())
                busy = len(batch) + len(self._waiting)
                _ring(batch)
                batch = []
                if busy >= _FEWEST_TO_LINGER:
                    await self._linger(min(busy, _MOST_TO_LINGER))
        finally:
            self._is_closed = True
            _ring(batch + list(self._waiting))
            await self._connection.close()

    async def _until_waiting(self, count: int) -> None:
        self._has_work.clear()
        self._wake_at = count  # before we look, so that a later ticket wakes us
        if len(self._waiting) < count:
            await self._has_work.wait()
        self._wake_at = math.inf

    async def _linger(self, count: int) -> None:
        """Those that were just answered may be back in a moment, and can then share a commit with
        the others. Otherwise the two groups would take turns for good."""
        timer = self._loop.call_later(_LINGER, self._has_work.set)
        await self._until_waiting(count)
        timer.cancel()

    def _take(self) -> list[_Ticket]:
        batch: list[_Ticket] = []
        size = 0
        while self._waiting and len(batch) < _ENTRIES_PER_CALL and size < _BYTES_PER_CALL:
            batch.append(ticket := self._waiting.popleft())
            size += len(ticket.entry.get("result", ""))
        # The database stores a job's steps by name and then its waits. Handlers must get their
        # answers in that order too, since a replay will.
        batch.sort(key=lambda t: (0, t.entry["name"]) if t.entry["kind"] == "step" else (1, ""))
        return batch

    async def _write(self, batch: list[_Ticket]) -> None:
        """A call whose reply was lost can be sent again, since a name is stored only once."""
        while batch := [ticket for ticket in batch if _is_wanted(ticket)]:
            try:
                outcomes = await self._connection.run(queries.store_steps([t.entry for t in batch]))
            except (QueuetyError, RecursionError) as error:
                if isinstance(error, DatabaseUnavailable) and not isinstance(error, TransientError):
                    await asyncio.sleep(self._connection.note_failure(error))
                    continue
                await self._after_refusal(batch, error)
                return
            else:
                for ticket, outcome in zip(batch, outcomes, strict=True):
                    ticket.answer = outcome
                return

    async def _after_refusal(self, batch: list[_Ticket], error: Exception) -> None:
        """The fault may lie with one entry, which must neither fail the others nor hold them up."""
        if len(batch) > 1:
            for ticket in batch:
                await self._write([ticket])
        elif isinstance(error, TransientError):
            self._connection.note_failure(error)
            batch[0].answer = Outcome("deferred")  # its handler pauses, and sends it again
        else:
            batch[0].answer = QueuetyError(f"step {batch[0].entry['name']!r}: {error}")


def _is_wanted(ticket: _Ticket) -> bool:
    is_cancelled = isinstance(ticket.bell, asyncio.Future) and ticket.bell.cancelled()
    return ticket.attempt.stop_reason is None and not is_cancelled


def _ring(tickets: list[_Ticket]) -> None:
    futures: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for ticket in tickets:
        if isinstance(ticket.bell, asyncio.Future):
            futures.setdefault(ticket.bell.get_loop(), []).append(ticket.bell)
        else:
            ticket.bell.release()
    for loop, of_loop in futures.items():
        with suppress(RuntimeError):  # a handler's own loop may have closed
            loop.call_soon_threadsafe(_resolve, of_loop)


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
