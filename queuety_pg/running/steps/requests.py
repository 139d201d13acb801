"""Talking to the database in code that sync and async handlers share.

That code is generators. They yield requests, and `perform` or `aperform` sends back the answers.
"""

import asyncio
import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, TypeVar, cast

from queuety_pg.database.call import Call
from queuety_pg.database.queries import Row
from queuety_pg.running.attempt import Attempt
from queuety_pg.values.errors import DatabaseUnavailable

T = TypeVar("T")

# An entry for `store_steps`, a call that is safe to repeat, or a pause in seconds.
Requests = Generator[Row | Call[Any] | float, Any, T]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.5


def longer(pause: float) -> float:
    return min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)


def perform(attempt: Attempt, requests: Requests[T]) -> T:
    host, answer = attempt.host, cast(Any, None)
    with closing(requests):
        while True:
            try:
                request = requests.send(answer)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(request, dict):
                answer = host.store_step(attempt, request)
            elif isinstance(request, Call):
                try:
                    answer = host.call_for_steps(request)
                except DatabaseUnavailable as error:
                    answer = error
            else:
                time.sleep(request)


async def aperform(attempt: Attempt, requests: Requests[T]) -> T:
    host, answer = attempt.host, cast(Any, None)
    with closing(requests):
        while True:
            try:
                request = requests.send(answer)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(request, dict):
                answer = await host.astore_step(attempt, request)
            elif isinstance(request, Call):
                try:
                    answer = await host.acall_for_steps(request)
                except DatabaseUnavailable as error:
                    answer = error
            else:
                await asyncio.sleep(request)


def ask(attempt: Attempt, call: Call[T]) -> Requests[T]:
    """Makes the call, and again after an outage or a deadlock, until the attempt is stopped."""
    pause = 0.0
    while isinstance(answer := (yield call), DatabaseUnavailable):
        if not attempt.host.outwaits_trouble:
            raise answer
        yield (pause := longer(pause))
        attempt.check_running()
    return cast(T, answer)
