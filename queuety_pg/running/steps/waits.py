"""Waits: what each kind asks of the database, and what its outcome means to the handler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.running.attempt import Attempt, Children
from queuety_pg.running.steps.line import line_of
from queuety_pg.running.steps.parking import block, park
from queuety_pg.running.steps.requests import Requests, aperform, ask, perform
from queuety_pg.running.steps.turn import Turn
from queuety_pg.values.checks import Duration, to_name, to_seconds
from queuety_pg.values.errors import InvalidInput, JobFailed, SignalTimeout
from queuety_pg.values.records import JobRecord, Priority
from queuety_pg.values.results import is_null, result_lost
from queuety_pg.values.steps import Kind, Outcome, StepError

# How to ask the database for a wait's outcome, and how to read that.
Wait = tuple[Callable[[], Requests[Outcome]], Callable[[Outcome], Requests[Any]]]

_NOT_YET = object()


def wait(attempt: Attempt, kind: Kind, name: str, *arguments: Any) -> Any:
    with Turn(attempt, name, kind, is_async=False) as turn:
        wait = _WAITS[kind](turn, *arguments)
        perform(attempt, turn.recall())
        if (value := perform(attempt, _try(turn, wait))) is _NOT_YET:
            park(turn)
            block(turn)
        return value


async def await_(attempt: Attempt, kind: Kind, name: str, *arguments: Any) -> Any:
    with Turn(attempt, name, kind, is_async=True) as turn:
        wait, line = _WAITS[kind](turn, *arguments), line_of(turn)
        await aperform(attempt, turn.recall())
        while True:
            await line.join(turn)
            async with line.alone():
                if (value := await aperform(attempt, _try(turn, wait))) is not _NOT_YET:
                    return value
            park(turn)


def _try(turn: Turn, wait: Wait) -> Requests[Any]:
    (ask_for_outcome, read), outcome = wait, turn.stored
    if outcome is None or outcome.state == "waiting":
        outcome = yield from ask_for_outcome()
    turn.may_be_stored = True
    return _NOT_YET if outcome.state == "waiting" else (yield from read(outcome))


def _sleep(turn: Turn, duration: Duration) -> Wait:
    def read(outcome: Outcome) -> Requests[None]:
        yield from ()

    return partial(turn.store, seconds=to_seconds("a sleep's duration", duration)), read


def _receive(turn: Turn, signal: str | None, timeout: Duration | None) -> Wait:
    signal = turn.name if signal is None else to_name("a signal's name", signal)
    limit = {} if timeout is None else {"seconds": to_seconds("timeout", timeout)}

    def read(outcome: Outcome) -> Requests[Any]:
        if outcome.error:
            raise SignalTimeout(
                f"no signal {signal!r} came before the deadline of step {turn.name!r}"
            )
        return msgspec.json.decode((yield from turn.values_of(outcome))[0])

    return partial(turn.store, signal=signal, **limit), read


def _run(turn: Turn, jobs: Any) -> Wait:
    children = turn.attempt.host.to_children(jobs)

    def read(outcome: Outcome) -> Requests[Any]:
        if (error := outcome.error) is None:
            return _decode_results(turn.name, children, (yield from turn.values_of(outcome)))
        if error.type == "ResultLost":
            raise result_lost(error.job_id, "unusable", error.reason)
        job = yield from ask(turn.attempt, queries.get_job(error.job_id or 0))
        raise _child_failed(turn, error, job)

    return partial(turn.run_children, children), read


def _decode_results(name: str, children: Children, results: list[msgspec.Raw]) -> Any:
    decoders = children.decoders
    if len(decoders) != len(results):  # the list has changed since the children were dispatched
        if not children.is_list:
            raise InvalidInput(
                f"step {name!r} has run {len(results)} jobs, and is now given one; give the new"
                " one another name"
            )
        is_uniform = len(set(decoders)) == 1
        decoders = [decoders[0] if is_uniform else msgspec.json.decode] * len(results)
    pairs = zip(decoders, results, strict=True)
    values = [None if is_null(result) else decode(result) for decode, result in pairs]
    return values if children.is_list else values[0]


def _child_failed(turn: Turn, error: StepError, job: JobRecord | None) -> JobFailed:
    """All but its `job` comes from what is stored, and so is the same in every replay."""
    if error.status == "buried" and error.failure:
        failed = JobFailed(*(error.failure.get(k) or "" for k in ("type", "message", "traceback")))
    else:
        why = f" ({error.last_error})" if error.last_error else ""
        what = error.status or "cancelled"
        failed = JobFailed(what.capitalize(), f"job {error.job_id} was {what}{why}", "")
    failed.step = turn.name
    failed.job = job or _record_of_purged(error, turn.attempt)
    return failed


def _record_of_purged(error: StepError, parent: Attempt) -> JobRecord:
    return JobRecord(
        id=error.job_id or 0,
        queue="",
        handler=error.handler or "",
        payload=None,
        priority=Priority.LOW,
        status="buried" if error.status == "buried" else "cancelled",
        attempts=0,
        max_attempts=0,
        available_at=parent.created_at,
        created_at=parent.created_at,
        started_at=None,
        finished_at=None,
        last_error=error.last_error,
        result=None,
        progress=None,
    )


_WAITS: dict[Kind, Callable[..., Wait]] = {"sleep": _sleep, "receive": _receive, "run": _run}
