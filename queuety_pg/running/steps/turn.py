"""One call of a step or a wait, from its name's check to its outcome."""

import asyncio
import threading
import time
from contextvars import ContextVar
from typing import Any, Self

import msgspec

from queuety_pg.database import queries
from queuety_pg.logs import Labels, label_records_from
from queuety_pg.running.attempt import Attempt, Branch, Children, running_attempt
from queuety_pg.running.steps.branches import outermost_call, running_task
from queuety_pg.running.steps.journal import journal_of
from queuety_pg.running.steps.requests import Pauses, Requests, ask
from queuety_pg.values.checks import to_name
from queuety_pg.values.errors import ClaimLost, InvalidInput, QueuetyError
from queuety_pg.values.steps import Kind, Outcome, Suspended

_STEPS = ("step", "transaction")

# The step whose function is running. Tasks that it starts inherit this, and may outlive it.
_enclosing: ContextVar["Turn | None"] = ContextVar("queuety_step", default=None)


class Turn:
    """A `with` block, during which the name counts as running."""

    def __init__(self, attempt: Attempt, name: str, kind: Kind, *, is_async: bool) -> None:
        self.attempt = attempt
        self.name = to_name("a step's name", name)
        self.kind = kind
        self.journal = journal_of(attempt)
        task = running_task()
        self.branch: Branch = task or threading.current_thread()
        self.may_be_stored = False  # until then, an exception frees the name for another try
        self.is_in_function = False
        self.stored: Outcome | None = None
        if task and not is_async and attempt.has_row:
            method = "transaction_step" if kind == "transaction" else kind
            raise QueuetyError(
                f"{method}({name!r}) would block the event loop; use `await job.a{method}(...)`"
            )

    def __enter__(self) -> Self:
        self.check(is_starting=True)
        if self.kind != "step":
            self._check_place()
        if self.journal.names.setdefault(self.name, self) is not self:
            raise InvalidInput(
                f"the step name {self.name!r} is used twice in one attempt; give each step a name"
                " of its own, such as f'send {index}' in a loop"
            )
        self.journal.names[self.name] = None  # it need not keep this turn
        self.journal.running[self.name] = self.branch
        self.journal.active_at = time.monotonic()
        self.journal.branches.add(self.branch)
        return self

    def __exit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        journal = self.journal
        journal.active_at = now = time.monotonic()
        if journal.running.pop(self.name, None) and self.may_be_stored:
            if (rank := journal.ranks.get(self.name)) is not None:
                journal.replayed = max(journal.replayed, rank + 1)
            if rank is not None or self.kind not in _STEPS:
                journal.given_at = now
        journal.parked.pop(self.name, None)
        if error is not None and not self.may_be_stored:
            del journal.names[self.name]
        if isinstance(error, Exception):
            journal.note_error(error)

    def check(self, *, is_starting: bool = False) -> None:
        attempt, journal = self.attempt, self.journal
        is_late = is_starting and journal.is_closing and not enclosing_step(attempt)
        if (journal.waits or is_late) and isinstance(self.branch, asyncio.Task):
            raise asyncio.CancelledError  # anything else would count as the task's own outcome
        # Nothing that comes after a wait may run, be it in a `finally`. A thread that the handler
        # has started is not after the wait, unless it is the one that waits.
        if journal.waits:
            is_own_thread = running_attempt.get(None) is None
            if not is_own_thread or outermost_call() in journal.unwound:
                raise Suspended
        if attempt.is_committed:
            raise QueuetyError(
                f"step {self.name!r} comes after transaction() has committed, and so completed the"
                " job; use transaction_step() for writes that other steps follow"
            )
        attempt.check_running()
        if is_late or journal.has_ended or attempt.is_final:
            raise ClaimLost(f"step {self.name!r} has outlived its attempt of job {attempt.id}")

    def _check_place(self) -> None:
        """A handler's transaction cannot be suspended, nor have another inside it."""
        is_wait, outer = self.kind != "transaction", enclosing_step(self.attempt)
        what = f"{self.kind if is_wait else 'transaction_step'}({self.name!r})"
        if is_wait and not self.attempt.has_row:
            raise QueuetyError(
                f"{what} cannot wait under dispatch_sync, which stores no job; dispatch the job,"
                " and in a test run it with drain()"
            )
        if self.attempt.transaction is not None:
            raise QueuetyError(f"{what} cannot be inside transaction(); move it before the block")
        if outer and (is_wait or outer.kind == "transaction"):
            raise QueuetyError(
                f"{what} cannot be inside the function of step {outer.name!r}; call it from the"
                " handler"
            )

    def begin_function(self) -> None:
        self._outer, self._began = _enclosing.get(), time.monotonic()
        self.is_in_function = True
        _enclosing.set(self)
        label_records_from(_labels_of_enclosing_step)

    def end_function(self) -> None:
        self.is_in_function = False
        self.microseconds = int((time.monotonic() - self._began) * 1e6)
        _enclosing.set(self._outer)

    def recall(self) -> Requests[None]:
        """Finds what an earlier attempt has stored under this name."""
        self.stored = outcome = yield from self.journal.recall(self.attempt, self.name)
        if outcome and outcome.kind != self.kind and not {outcome.kind, self.kind} <= {*_STEPS}:
            raise InvalidInput(
                f"step {self.name!r} is stored as a {outcome.kind}, and is now used as a"
                f" {self.kind}; give the new one another name"
            )

    def store(self, **fields: Any) -> Requests[Outcome]:
        attempt, pauses = self.attempt, Pauses(self.attempt)
        entry = {"id": attempt.id, "claim": attempt.claim, "name": self.name, "kind": self.kind}
        self.check()
        self.may_be_stored = True
        while (outcome := (yield entry | fields)).state == "deferred":
            yield from pauses.after(locked(attempt.id))
            self.check()
        return self.accept(outcome)

    def run_children(self, children: Children) -> Requests[Outcome]:
        attempt, pauses = self.attempt, Pauses(self.attempt)
        jobs = None if self.stored else children.encode()
        self.may_be_stored = True
        while True:
            self.check()
            call = queries.run_children(attempt.id, attempt.claim, self.name, jobs)
            outcome = yield from ask(attempt, call)
            if outcome.state == "deferred":
                yield from pauses.after(locked(attempt.id))
            elif outcome.state in ("needs_jobs", "working"):
                jobs = children.encode() if outcome.state == "needs_jobs" else None
            else:
                return self.accept(outcome)

    def accept(self, outcome: Outcome) -> Outcome:
        if outcome.state == "lost":
            self.journal.is_lost = True
            raise ClaimLost(
                f"step {self.name!r} is not stored, since job {self.attempt.id} has timed out, was"
                " cancelled or went to another worker"
            )
        if outcome.state == "refused":
            self.may_be_stored = False
            raise InvalidInput(outcome.message)
        if outcome.state == "finished":
            self.journal.note_finished(self.attempt, outcome)
        self.stored = outcome
        return outcome

    def values_of(self, outcome: Outcome) -> Requests[list[msgspec.Raw]]:
        """The one value of a step or a signal, or the results of a run."""
        self.may_be_stored = True
        if not outcome.is_large:
            if self.kind == "run":
                return msgspec.json.decode(outcome.result, type=list[msgspec.Raw])
            return [outcome.result]
        values: list[msgspec.Raw] = []
        after: int | None = 0
        while after is not None:
            call = queries.step_values(self.attempt.id, self.name, after)
            page = yield from ask(self.attempt, call)
            values += page.values
            after = page.next
        return values


def locked(job_id: int) -> QueuetyError:
    return QueuetyError(f"another transaction has locked job {job_id}; end it")


def _labels_of_enclosing_step() -> Labels | None:
    """A step may be called on a thread that lacks the job's context."""
    turn = _enclosing.get()
    return turn.attempt.labels() if turn else None


def enclosing_step(attempt: Attempt) -> Turn | None:
    turn = _enclosing.get()
    return turn if turn and turn.attempt is attempt and turn.is_in_function else None
