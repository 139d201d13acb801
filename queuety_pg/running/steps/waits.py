"""Waits: what each kind asks of the database, and what its outcome means to the handler."""

from collections.abc import Callable
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.running.attempt import Attempt, Children
from queuety_pg.running.steps.parking import apark, park
from queuety_pg.running.steps.requests import Requests, aperform, ask, perform
from queuety_pg.running.steps.turn import Turn
from queuety_pg.values.checks import Duration, to_name, to_seconds
from queuety_pg.values.errors import InvalidInput, JobFailed, SignalTimeout
from queuety_pg.values.records import JobRecord, Priority
from queuety_pg.values.results import result_lost
from queuety_pg.values.steps import Kind, Outcome, StepError

Wait = Callable[..., Requests[Any]]  # takes the turn, and then the handler's arguments

_NOT_YET = object()


def wait(attempt: Attempt, kind: Kind, name: str, *arguments: Any) -> Any:
    with Turn(attempt, name, kind, is_async=False) as turn:
        if (value := perform(attempt, _WAITS[kind](turn, *arguments))) is _NOT_YET:
            park(turn)
        return value


async def await_(attempt: Attempt, kind: Kind, name: str, *arguments: Any) -> Any:
    with Turn(attempt, name, kind, is_async=True) as turn:
        if (value := await aperform(attempt, _WAITS[kind](turn, *arguments))) is _NOT_YET:
            await apark(turn)
        return value


def _sleep(turn: Turn, duration: Duration) -> Requests[Any]:
    outcome = yield from _outcome(turn, seconds=to_seconds("a sleep's duration", duration))
    return _NOT_YET if outcome.state == "waiting" else None


def _receive(turn: Turn, signal: str | None, timeout: Duration | None) -> Requests[Any]:
    signal = turn.name if signal is None else to_name("a signal's name", signal)
    limit = {} if timeout is None else {"seconds": to_seconds("timeout", timeout)}
    outcome = yield from _outcome(turn, signal=signal, **limit)
    if outcome.state == "waiting":
        return _NOT_YET
    if outcome.error:
        raise SignalTimeout(f"no signal {signal!r} came before the deadline of step {turn.name!r}")
    return msgspec.json.decode((yield from turn.values_of(outcome))[0])


def _outcome(turn: Turn, **fields: Any) -> Requests[Outcome]:
    outcome = yield from turn.recall()
    if outcome is None or outcome.state == "waiting":
        return (yield from turn.store(**fields))
    turn.may_be_stored = True
    return outcome


def _run(turn: Turn, jobs: Any) -> Requests[Any]:
    children = turn.attempt.host.to_children(jobs)
    outcome = yield from turn.recall()
    if outcome is None or outcome.state == "waiting":
        outcome = yield from turn.run_children(children, is_known=outcome is not None)
    turn.may_be_stored = True
    if outcome.state == "waiting":
        return _NOT_YET
    if (error := outcome.error) is None:
        return _decode_results(turn.name, children, (yield from turn.values_of(outcome)))
    if error.type == "ResultLost":
        raise result_lost(error.job_id, "unusable", error.reason)
    job = yield from ask(turn.attempt, queries.get_job(error.job_id or 0))
    raise _child_failed(turn, error, job)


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
    values = [decode(result) for decode, result in zip(decoders, results, strict=True)]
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


_WAITS: dict[Kind, Wait] = {"sleep": _sleep, "receive": _receive, "run": _run}
