"""A database that hangs is reported like one that refuses."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool

from queuety_pg.values.errors import DatabaseUnavailable

T = TypeVar("T")

SECONDS = 8.0
# A late call keeps its thread, and the site that mounts the dashboard has only 40 in all.
MOST_LATE_CALLS = 16


class Deadline:
    """Gives up on reads that take too long. It cannot stop them, so it is not for writes."""

    def __init__(self) -> None:
        self._late: set[asyncio.Task[Any]] = set()

    async def run(self, read: Callable[[], T]) -> T:
        if len(self._late) < MOST_LATE_CALLS:
            task = asyncio.create_task(run_in_threadpool(read))
            await asyncio.wait([task], timeout=SECONDS)
            if task.done():
                return task.result()
            self._late.add(task)
            task.add_done_callback(self._forget)
        raise DatabaseUnavailable(f"the database is unavailable: no answer in {SECONDS:g} s")

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._late.remove(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log that nobody looked at it
