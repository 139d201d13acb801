"""Running an attempt: `begin`, then `run` or `arun`, then `end`.

They are separate so that a worker can interrupt the handler, and never the bookkeeping around it.
Whoever calls them sets `running_attempt`.
"""

import asyncio
import inspect
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.running.bridge import Bridge, Interrupted
from queuety_pg.running.failure_log import log_changed_reading, log_ignored_result
from queuety_pg.running.failures import describe
from queuety_pg.running.handler import Handler
from queuety_pg.running.pipeline import Pipeline
from queuety_pg.values.errors import ClaimLost
from queuety_pg.values.outcomes import Snooze
from queuety_pg.values.results import Result, encode_result
from queuety_pg.values.steps import Suspended

PUT_BACK = (Snooze, Suspended)  # these end an attempt without failing it
_LINGER = 0.005


def execute(attempt: Attempt, handler: Handler, bridge: Bridge) -> Any:
    """All three steps, on this thread and without a time limit."""
    with _running(attempt):
        value = run(attempt, handler, bridge)
    end(attempt, handler, value)
    return value if attempt.committed_result is None else attempt.committed_value


async def aexecute(attempt: Attempt, handler: Handler, bridge: Bridge) -> Any:
    with _running(attempt):
        value = await arun(attempt, handler, bridge)
    end(attempt, handler, value)
    return value if attempt.committed_result is None else attempt.committed_value


@contextmanager
def _running(attempt: Attempt) -> Iterator[None]:
    begin(attempt)
    attempt.caller = running_attempt.get(None)
    token = running_attempt.set(attempt)
    try:
        yield
    finally:
        running_attempt.reset(token)


def begin(attempt: Attempt, time_limit: float = math.inf) -> None:
    attempt.time_limit = time_limit
    attempt.started_at = now = time.monotonic()
    attempt.deadline = now + time_limit
    if now > attempt.start_by and attempt.stop_reason is None:
        attempt.stop_reason = ClaimLost("the job did not start in the time that was promised")


def run(attempt: Attempt, handler: Handler, bridge: Bridge) -> Any:
    """Returns the handler's value. What it raises is kept as the attempt's error."""
    try:
        if attempt.stop_reason is not None:
            raise Interrupted
        if handler.layers or handler.own_middleware or handler.retry_on:
            value = Pipeline(attempt, handler, bridge).call(0)
        else:
            value = handler.function(handler.decode(attempt.payload))
        # A decorator can hide that a function is async.
        if value is not None and inspect.isawaitable(value):
            value = bridge.wait_for(value)
    except BaseException as error:
        attempt.error, value = error, None
    while attempt.steps is not None and attempt.steps.must_linger(attempt):
        time.sleep(_LINGER)
    return value


async def arun(attempt: Attempt, handler: Handler, bridge: Bridge) -> Any:
    """As `run`, for a handler that fits on the event loop."""
    try:
        if attempt.stop_reason is not None:
            raise Interrupted
        if handler.layers or handler.retry_on:
            value = await Pipeline(attempt, handler, bridge).acall(0)
        else:
            value = await handler.function(handler.decode(attempt.payload))
    except BaseException as error:
        attempt.error, value = error, None
    while attempt.steps is not None and attempt.steps.must_linger(attempt):
        with suppress(asyncio.CancelledError):  # if it is told to stop, it no longer lingers
            await asyncio.sleep(_LINGER)
    return value


def end(attempt: Attempt, handler: Handler, value: Any) -> None:
    """Notes in the attempt all that its report needs."""
    now = time.monotonic()
    attempt.seconds, attempt.has_returned = now - attempt.started_at, True
    if now > attempt.deadline and attempt.stop_reason is None:
        attempt.stop_reason = attempt.timed_out()
        attempt.failure = describe(attempt.stop_reason)
    attempt.size = len(attempt.payload)
    if attempt.steps is not None:
        attempt.steps.end(attempt)
    if attempt.stop_reason is not None or not attempt.claim:
        return
    if attempt.error is None:
        attempt.is_final = True
        if attempt.committed_result is not None:
            if value is not None and encode_result(value) != attempt.committed_result:
                log_ignored_result(attempt)
            _check_reading(attempt, handler, attempt.committed_value, attempt.committed_result)
        elif value is not None:
            attempt.result, loss, reason = result = encode_result(value)
            if handler.changes_in_result:
                _check_reading(attempt, handler, value, result)
            attempt.loss = loss and {"loss": loss, "reason": f"it has {reason}"}
            attempt.size += len(attempt.result or b"")
    elif not isinstance(attempt.error, PUT_BACK):
        attempt.failure = describe(attempt.error)
        attempt.size += sum(map(len, attempt.failure.values()))


def _check_reading(attempt: Attempt, handler: Handler, value: Any, result: Result) -> None:
    """A result that is stored whole may still be changed by the annotation that it is read as."""
    if handler.changes_in_result and result.json is not None and result.loss is None:
        for change in handler.changes_in_result(value, result.json):
            log_changed_reading(attempt, change)
