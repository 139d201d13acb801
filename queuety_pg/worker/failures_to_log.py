"""Logs failed attempts while the database works on their reports.

Logging is most of what a failure costs a worker. If it came first, the database would wait for the
worker and then the worker for the database.
"""

import asyncio
from collections import deque

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.failure_log import log_failure
from queuety_pg.running.protocol import has_failed

_AT_A_TIME = 20  # between these, the event loop gets to send and receive


class FailuresToLog:
    def __init__(self) -> None:
        self._waiting: deque[Attempt] = deque()
        self._has_next_step = False

    def add(self, finished: list[Attempt]) -> None:
        """Logs a few of those that have failed now, and the rest once the caller awaits."""
        self._waiting += [a for a in finished if a.failure and has_failed(a)]
        if self._waiting and not self._has_next_step:
            self._step()

    def flush(self) -> None:
        while self._waiting:
            log_failure(self._waiting.popleft())

    def _step(self) -> None:
        for _ in range(min(len(self._waiting), _AT_A_TIME)):
            log_failure(self._waiting.popleft())
        self._has_next_step = bool(self._waiting)
        if self._has_next_step:
            asyncio.get_running_loop().call_soon(self._step)
