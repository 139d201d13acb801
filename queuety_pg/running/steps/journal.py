"""What an attempt knows of its job's steps: those stored before it, and those that it has begun."""

import asyncio
import threading
import time
from typing import Any, Literal

import msgspec

from queuety_pg.database import queries
from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt, Branch
from queuety_pg.running.steps.requests import Requests, ask
from queuety_pg.values.errors import ClaimLost
from queuety_pg.values.outcomes import Snooze
from queuety_pg.values.steps import Outcome, OutcomePage, Suspended

BEFORE_DEADLINE = 0.5
_WHILE_ANOTHER_LOADS = 0.005
_ITS_OWN = "_queuety_raised_by_step"


class Journal:
    """Threads share it without a lock, which an interruption could leave held. So each change is a
    single operation on a dict or a set. It keeps no reference to its attempt, to avoid a cycle."""

    def __init__(self, attempt: Attempt) -> None:
        self._stored: dict[str | None, Outcome] = {}
        self._next_page: str | None = "" if attempt.option("has_steps") else None
        self._loading = threading.Lock()
        self.ranks: dict[str | None, int] = {}  # of the stored outcomes, by when they ended
        self.replayed = 0  # the rank that comes next
        self.given_at = 0.0  # when a stored outcome, or any of a wait, was last handed out
        self.advanced_at = 0.0  # when a step or a wait was last stored as finished
        self.names: dict[str, object] = {}  # those in use, each with the turn that has it
        self.running: dict[str, Branch] = {}  # begun, and neither ended, parked nor in line
        self.calls: set[object] = set()  # functions on threads, which no cancellation stops
        self.active_at = time.monotonic()  # when a step or a wait last began or ended
        self.branches: set[Branch] = set()  # the tasks and threads that have begun any
        self.parked: dict[str, Branch] = {}  # the waits that have no outcome yet
        self.waits: set[str] = set()  # the same, from when the handler is unwinding
        self.unwound: set[object] = set()  # the calls on other threads that a wait has unwound
        self._locks: dict[object, asyncio.Lock] = {}
        self.lines: dict[asyncio.AbstractEventLoop, Any] = {}
        self.is_lost = False  # the database has said that the claim is no longer valid
        self.is_closing = False  # the handler has ended, so no more steps begin
        self.has_ended = False

    @property
    def is_replaying(self) -> bool:
        return self.replayed < len(self.ranks)

    def lock(self, purpose: Literal["call", "transaction"]) -> asyncio.Lock:
        """For the attempt's tasks to take turns. Calls that came at once would defer each other."""
        return self._locks.setdefault((purpose, asyncio.get_running_loop()), asyncio.Lock())

    def recall(self, attempt: Attempt, name: str) -> Requests[Outcome | None]:
        """The first call loads all pages, since they do not come in the order of a replay."""
        while self._next_page is not None:
            if not self._loading.acquire(blocking=False):
                yield _WHILE_ANOTHER_LOADS
                attempt.check_running()
                continue
            try:
                if attempt.first_steps is not None:
                    self._add(msgspec.json.decode(attempt.first_steps, type=OutcomePage))
                    attempt.first_steps = None
                elif (after := self._next_page) is not None:
                    self._add((yield from ask(attempt, queries.load_steps(attempt.id, after))))
            finally:
                self._loading.release()
        return self._stored.get(name)

    def _add(self, page: OutcomePage) -> None:
        self._stored.update({outcome.name: outcome for outcome in page.steps})
        if page.next is None:
            ended = sorted((each.order, name) for name, each in self._stored.items() if each.order)
            self.ranks = {name: rank for rank, (_, name) in enumerate(ended)}
            self.given_at = time.monotonic()
        self._next_page = page.next

    def note_finished(self, attempt: Attempt, outcome: Outcome) -> None:
        """Does to the attempt what the database has just done to its job."""
        attempt.max_attempts = outcome.max_attempts or attempt.max_attempts
        if not self.advanced_at:
            options = msgspec.json.decode(attempt.options, type=dict[str, msgspec.Raw] | None) or {}
            options.pop("retried", None)
            attempt.options = msgspec.Raw(msgspec.json.encode(options | {"has_steps": True}))
            attempt.number, attempt.crashes = 1, 0
        self.advanced_at = now = time.monotonic()
        if attempt.stop_reason is None and not self.has_ended:
            attempt.host.move_deadline(attempt, now + attempt.time_limit)

    def note_error(self, error: BaseException) -> None:
        """For what a step or a wait raised. It fails the attempt even if another branch waits."""
        vars(error)[_ITS_OWN] = True

    def suspends(self, error: BaseException | None) -> bool:
        """Whether the job is to wait, given what came out of its handler.

        Code that has swallowed a wait goes on without its value, so neither what it returns nor
        what it raises counts. The failure of a step on another branch does.
        """
        return bool(self.waits) and not _is_from_step(error)

    def must_linger(self, attempt: Attempt) -> bool:
        """Whether the attempt outlasts its handler, for steps that would otherwise run twice."""
        self.is_closing, error = True, attempt.error
        if attempt.stop_reason is not None or not (self.calls or self.running):
            return False
        if self.calls and isinstance(error, Snooze | None):
            return True
        # A timeout must not take the place of a failure. A handler's own loop may have stopped.
        has_time = time.monotonic() < attempt.deadline - BEFORE_DEADLINE
        can_end = bool(self.calls) or any(
            isinstance(each, threading.Thread) or each.get_loop().is_running()
            for each in self.running.copy().values()
        )
        return has_time and can_end and not isinstance(error, KeyboardInterrupt | None)

    def end(self, attempt: Attempt) -> None:
        self.has_ended = True
        self._stored = {}
        self.unwound.clear()  # these three refer to the handler's variables
        self.branches.clear()
        self.lines.clear()
        if attempt.stop_reason is None and self.is_lost:  # as when its job is cancelled: no failure
            attempt.stop_reason = ClaimLost(f"job {attempt.id} is no longer this attempt's")
        if attempt.stop_reason is None and self.suspends(error := attempt.error):
            if isinstance(error, Exception):
                logger.warning(
                    "job %s (%s) raised an exception after a wait, and waits all the same",
                    *(attempt.id, attempt.handler),
                    exc_info=error,
                    extra=attempt.as_extra(),
                )
            attempt.error = Suspended()


def journal_of(attempt: Attempt) -> Journal:
    if attempt.steps is None:
        fresh = Journal(attempt)
        if attempt.steps is None:  # no call comes between these two lines, so no other thread does
            attempt.steps = fresh
    journal: Journal = attempt.steps
    return journal


def _is_from_step(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup) and any(map(_is_from_step, error.exceptions)):
        return True
    return error is not None and _ITS_OWN in vars(error)
