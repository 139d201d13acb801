"""Shutting a worker down: it stops claiming, and after the grace it stops what still runs."""

import asyncio
import math
import os
import time
from collections.abc import Callable

import psutil

from queuety_pg.logs import logger
from queuety_pg.running.attempt import Attempt
from queuety_pg.values.errors import ClaimLost
from queuety_pg.worker.executor import Executor
from queuety_pg.worker.shared_state import STAGE, Stage
from queuety_pg.worker.spec import WorkerOptions

FINAL_WAIT = 0.5  # allowed once for interrupted jobs to stop, and once more for the last report


class Shutdown:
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
    def has_deadline(self) -> bool:
        """If so, jobs that have not started are handed back rather than started."""
        return self._give_up_at < math.inf

    def drain(self, grace: float = math.inf) -> None:
        """Claims no more. Jobs still running after the grace are stopped and handed back."""
        self._has_begun.set()
        self._give_up_at = min(self._give_up_at, time.monotonic() + grace)
        self._on_change()

    def request_replacement(self, reason: str, grace: float = math.inf) -> None:
        """Drains, and asks the supervisor for a replacement."""
        if not self.has_begun:
            logger.info("replacing worker process %d: %s", os.getpid(), reason)
            self._executor.shared.header[STAGE] = Stage.REPLACING
        self.drain(grace)

    def count_claimed(self, jobs: int) -> None:
        self.jobs_left -= jobs
        if self.jobs_left <= 0:
            self.request_replacement(f"it has taken {self._options.max_jobs} jobs")

    def check_memory(self) -> None:
        limit = self._options.max_memory
        if limit and not self.has_begun and psutil.Process().memory_info().rss > limit * 2**20:
            self.request_replacement(f"it uses more than {limit} MB")

    async def run(self, held: set[Attempt], stuck: Callable[[], set[Attempt]]) -> None:
        """Returns when it is time to give up on the jobs that are still held."""

        def are_all_stuck() -> bool:
            return bool(stuck()) and held <= stuck()

        await self._has_begun.wait()
        while time.monotonic() < self._give_up_at and not are_all_stuck():
            await asyncio.sleep(0.1)
        self._executor.stop(held, ClaimLost("the worker is shutting down"))
        if not are_all_stuck():
            await asyncio.sleep(2 * FINAL_WAIT)
