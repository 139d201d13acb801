"""A worker's way out: it stops claiming, and in the end stops what still runs."""

import asyncio
import math
import os
import time
from collections.abc import Callable

import psutil

from queuety_pg.attempt import Attempt
from queuety_pg.errors import ClaimLost
from queuety_pg.logs import logger
from queuety_pg.worker.board import STAGE, Stage
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.options import WorkerOptions

LAST_CALL = 0.5  # for interrupted jobs to stop, and then again for the last report


class Departure:
    def __init__(
        self, options: WorkerOptions, executor: Executor, on_change: Callable[[], None]
    ) -> None:
        self._options = options
        self._executor = executor
        self._on_change = on_change
        self._has_begun = asyncio.Event()
        self._give_up_at = math.inf
        self.jobs_left: float = options.max_jobs or math.inf

    @property
    def has_begun(self) -> bool:
        return self._has_begun.is_set()

    @property
    def is_hurried(self) -> bool:
        """Whether jobs that have not started should go back rather than start."""
        return self._give_up_at < math.inf

    def drain(self, grace: float = math.inf) -> None:
        """Claims no more. Jobs still running after the grace are stopped and handed back."""
        self._has_begun.set()
        self._give_up_at = min(self._give_up_at, time.monotonic() + grace)
        self._on_change()

    def make_way(self, reason: str, grace: float = math.inf) -> None:
        """Drains, and asks the supervisor for a replacement."""
        if not self.has_begun:
            logger.info("replacing worker process %d: %s", os.getpid(), reason)
            self._executor.board.header[STAGE] = Stage.LEAVING
        self.drain(grace)

    def count_claimed(self, jobs: int) -> None:
        self.jobs_left -= jobs
        if self.jobs_left <= 0:
            self.make_way(f"it has taken {self._options.max_jobs} jobs")

    def check_memory(self) -> None:
        limit = self._options.max_memory
        if limit and not self.has_begun and psutil.Process().memory_info().rss > limit * 2**20:
            self.make_way(f"it uses more than {limit} MB")

    async def run(self, held: set[Attempt], hopeless: Callable[[], set[Attempt]]) -> None:
        """Returns when it is time to give up on the jobs that are still held."""

        def is_waiting_in_vain() -> bool:
            return bool(hopeless()) and held <= hopeless()

        await self._has_begun.wait()
        while time.monotonic() < self._give_up_at and not is_waiting_in_vain():
            await asyncio.sleep(0.1)
        self._executor.stop(held, ClaimLost("the worker is shutting down"))
        if not is_waiting_in_vain():
            await asyncio.sleep(2 * LAST_CALL)
