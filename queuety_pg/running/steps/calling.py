"""Steps: a function whose value is stored, by itself or with the function's own transaction."""

import inspect
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from functools import partial
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.running.attempt import Attempt
from queuety_pg.running.handler import is_async
from queuety_pg.running.steps.line import line_of
from queuety_pg.running.steps.requests import Requests, aperform, perform
from queuety_pg.running.steps.returns import StepValue
from queuety_pg.running.steps.turn import Turn
from queuety_pg.running.transaction import HandlerTransaction
from queuety_pg.values.checks import refuse
from queuety_pg.values.errors import ClaimLost, InvalidInput, QueuetyError
from queuety_pg.values.steps import Kind, Outcome

Function = Callable[..., Any]

# A transaction may hold a lock that the task before it needs, so it waits only so long to commit.
_LONGEST_WAIT_TO_COMMIT = 1.0


def step(attempt: Attempt, kind: Kind, name: str, fn: Function, args: Any, kwargs: Any) -> Any:
    with _Step(attempt, kind, name, fn, is_async=False) as turn:
        perform(attempt, turn.recall())
        if turn.stored:
            return perform(attempt, turn.read(turn.stored))
        if kind == "step":
            return perform(attempt, turn.keep(turn.call(args, kwargs)))
        with _StepTransaction(turn) as connection:
            value = turn.prepare(turn.call((connection, *args), kwargs))
        return value


async def astep(
    attempt: Attempt, kind: Kind, name: str, fn: Function, args: Any, kwargs: Any
) -> Any:
    with _Step(attempt, kind, name, fn, is_async=True) as turn:
        line = line_of(turn)
        await aperform(attempt, turn.recall())
        await line.join(turn)
        if turn.stored:
            async with line.alone() if turn.stored.is_large else nullcontext():
                return await aperform(attempt, turn.read(turn.stored))
        if kind == "step":
            value = await turn.acall(args, kwargs)
            async with line.floor:
                line.storing += 1
            try:
                return await aperform(attempt, turn.keep(value))
            finally:
                line.storing -= 1
        async with AsyncExitStack() as stack, turn.one_at_a_time(), _StepTransaction(turn) as conn:
            value = turn.prepare(await turn.acall((conn, *args), kwargs))
            await stack.enter_async_context(line.alone(_LONGEST_WAIT_TO_COMMIT))
        return value


class _Step(Turn):
    encoded: msgspec.Raw

    def __init__(
        self, attempt: Attempt, kind: Kind, name: str, function: Function, *, is_async: bool
    ) -> None:
        super().__init__(attempt, name, kind, is_async=is_async)
        if not callable(function):
            refuse(
                f"the function of step {name!r}", "callable, with its arguments after it", function
            )
        self._function = function
        self._value = StepValue(name, function) if attempt.has_row else None

    def read(self, outcome: Outcome) -> Requests[Any]:
        assert self._value is not None
        return self._value.decode((yield from self.values_of(outcome))[0])

    def call(self, args: Any, kwargs: Any) -> Any:
        self.begin_function()
        try:
            value = self._function(*args, **kwargs)
        finally:
            self.end_function()
        if value is not None and inspect.isawaitable(value):
            if inspect.iscoroutine(value):
                value.close()
            raise InvalidInput(
                f"the function of step {self.name!r} is async; await it with astep() or"
                " atransaction_step(), in an async handler"
            )
        return value

    async def acall(self, args: Any, kwargs: Any) -> Any:
        """A sync function gets a thread. A lambda there may still return something to await."""
        function, is_transaction = self._function, self.kind == "transaction"
        self.begin_function()
        try:
            if is_transaction or is_async(getattr(function, "function", function)):  # of a task
                value = function(*args, **kwargs)
            else:
                connector = self.attempt.host.connector
                value = await connector.to_thread(partial(self._call_on_thread, args, kwargs))
            if inspect.isawaitable(value):
                return await value
        finally:
            self.end_function()
        if is_transaction:  # it cannot have awaited its statements, so none of them has run
            raise InvalidInput(
                f"the function of step {self.name!r} gets an async connection; make it `async def`"
            )
        return value

    def _call_on_thread(self, args: Any, kwargs: Any) -> Any:
        self.journal.calls.add(self)
        try:  # if its task was cancelled a moment ago, nobody may have seen it among the calls
            return self._function(*args, **kwargs) if self.is_in_function else None
        finally:
            self.journal.calls.discard(self)

    def prepare(self, value: Any) -> Any:
        """Encodes the function's value, and returns it as a replay would."""
        if self._value is not None:
            self.encoded, value = self._value.encode(value)
        return value

    def keep(self, value: Any) -> Requests[Any]:
        if self._value is None:
            return value
        value = self.prepare(value)
        outcome = yield from self.store(result=self.encoded, microseconds=self.microseconds)
        return value if outcome.name is None else (yield from self.read(outcome))

    def one_at_a_time(self) -> AbstractAsyncContextManager[None]:
        """In a test's transaction these are savepoints, which can only nest."""
        if self.attempt.host.connector.enclosing_transaction() is None:
            return nullcontext()
        return self.journal.lock("transaction")


class _StepTransaction(HandlerTransaction):
    def __init__(self, turn: _Step) -> None:
        super().__init__(turn.attempt)
        self._turn = turn

    def _last_statement(self) -> str:
        attempt, turn = self._attempt, self._turn
        turn.check()
        if not attempt.has_row:
            return ""
        turn.may_be_stored = True
        return queries.store_transaction_step(
            attempt.id, attempt.claim, turn.name, turn.encoded, turn.microseconds
        )

    def _note_commit(self, answer: bytes | None) -> None:
        if self._attempt.has_row:
            self._turn.accept(Outcome("finished", max_attempts=int(answer or 0)))

    def _note_refusal(self, own: QueuetyError | None) -> None:
        self._turn.may_be_stored = False
        self._turn.journal.is_lost |= isinstance(own, ClaimLost)
