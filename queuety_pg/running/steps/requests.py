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
from queuety_pg.values.errors import DatabaseUnavailable, QueuetyError

T = TypeVar("T")

# An entry for `store_steps`, a call that is safe to repeat, or a pause in seconds.
Requests = Generator[Row | Call[Any] | float, Any, T]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.5


class Pauses:
    """Growing pauses between the tries of one request."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._total = 0.0

    def after(self, trouble: QueuetyError) -> Requests[None]:
        """Raises the trouble once the host's patience is at an end."""
        if self._total >= self._attempt.host.patience:
            raise trouble
        yield (pause := min(max(self._total, _FIRST_PAUSE), _LONGEST_PAUSE))
        self._total += pause
        self._attempt.check_running()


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
                    async with attempt.steps.lock("call"):
                        answer = await host.acall_for_steps(request)
                except DatabaseUnavailable as error:
                    answer = error
            else:
                await asyncio.sleep(request)


def ask(attempt: Attempt, call: Call[T]) -> Requests[T]:
    """Makes the call, and again after an outage or a deadlock, until the attempt is stopped."""
    pauses = Pauses(attempt)
    while isinstance(answer := (yield call), DatabaseUnavailable):
        yield from pauses.after(answer)
    return cast(T, answer)
