"""Handlers that follow a plan of steps and waits, and write all that they see to the journal.

A payload's `plan` is a list of calls, each the name of a method below and then its arguments.
"""

import asyncio
import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from psycopg.types.json import Jsonb

from queuety_pg import Bury, JobFailed, SignalTimeout, current_job
from tests.chaos.features.results import note_reading, value_for
from tests.chaos.handlers import digest
from tests.support.journal import VARIABLE

PERMISSION = "permission"

# The job that it dispatches must run, and only if the step commits.
WRITE = """WITH effect AS (
        INSERT INTO chaos.step_effect VALUES (%s, %s, %s, chaos.epoch(clock_timestamp())))
    INSERT INTO chaos.expected VALUES (queuety_dispatch('plain'), 'completed')"""
ORDER_ERRANDS = """INSERT INTO chaos.errand
    SELECT %s, e.signal, e.number, clock_timestamp() + e.delay * interval '1 s'
    FROM jsonb_to_recordset(%s) e (signal text, number int, delay float8)"""


class Observer:
    """What both kinds of handler note, and where they die if their payload's `dies_at` says so."""

    def __init__(self, payload, attempt):
        self.job, self.attempt = current_job(), attempt
        self._dies_at = payload.get("dies_at")
        # What happens while a wait unwinds the handler finds the job neither asking nor suspended.
        self._linger = payload.get("lingers", 0)

    def reach(self, moment, name):
        if self._dies_at == [moment, name]:
            with suppress(FileExistsError):  # It dies only once.
                Path(os.environ[VARIABLE]).with_name(f"death-{self.job.id}").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    def compute(self, name, size=10):
        """No two calls return the same value."""
        self.attempt.note(event="step_call", name=name)
        self.reach("inside", name)
        return value_for(self.attempt, size)

    def got(self, name, value):
        self.attempt.note(event="outcome", name=name, result=digest(value))
        self.reach("after", name)
        return value

    @contextmanager
    def waiting(self, name, seconds=None):
        self.attempt.note(event="wait", name=name, seconds=seconds)
        try:
            yield
        except (SignalTimeout, JobFailed) as error:
            self.got(name, type(error).__name__)
            raise
        except BaseException:
            self.reach("suspending", name)
            time.sleep(self._linger)
            raise

    def children(self, name, items):
        """Each child's payload says where it belongs."""
        return [
            item | {"payload": item.get("payload", {}) | {"place": [self.job.id, name, position]}}
            for position, item in enumerate(items)
        ]

    def got_results(self, name, items, results):
        for position, (item, result) in enumerate(zip(items, results, strict=True)):
            if item["handler"].startswith("returns"):
                note_reading(result[0], "its parent", result)
                if result[-1] != [self.job.id, name, position]:
                    self.attempt.note(event="error", source=name, message="another child's result")
        self.got(name, results)


class Workflow(Observer):
    def follow(self, plan):
        for method, *arguments in plan:
            getattr(self, method)(*arguments)

    def step(self, name, size=10):
        self.got(name, self.job.step(name, self.compute, name, size))

    def write(self, name, errands=()):
        """An errand that is ordered just before a wait races with the suspension."""

        def write(conn):
            value = self.compute(name)
            conn.execute(WRITE, [self.job.id, name, digest(value)])
            conn.execute(ORDER_ERRANDS, [self.job.id, Jsonb(errands)])
            self.reach("before the commit", name)
            time.sleep(0.01)
            return value

        self.got(name, self.job.transaction_step(name, write))

    def sleep(self, name, seconds):
        with self.waiting(name, seconds):
            self.got(name, self.job.sleep(name, seconds))

    def receive(self, signal, number, timeout=None):
        """After a timeout it waits again, for ever. So each signal must be received in the end."""
        try:
            self._receive(f"{signal} {number}", signal, timeout)
        except SignalTimeout:
            self._receive(f"{signal} {number} late", signal, None)

    def run(self, name, items, catches=True):
        with suppress(JobFailed if catches else ()), self.waiting(name):
            self.got_results(name, items, self.job.run(name, self.children(name, items)))

    def need_permission(self):
        """It is buried until an operator signals it, and retries it from this step or before."""
        try:
            self._receive(PERMISSION, PERMISSION, 0.01)
        except SignalTimeout:
            raise Bury("until an operator permits it") from None

    def _receive(self, name, signal, timeout):
        with self.waiting(name, timeout):
            self.got(name, self.job.receive(name, signal=signal, timeout=timeout))


class AsyncWorkflow(Observer):
    async def follow(self, plan):
        for method, *arguments in plan:
            await getattr(self, method)(*arguments)

    async def gather(self, *plans):
        await asyncio.gather(*map(self.follow, plans))

    async def step(self, name, size=10):
        async def compute():
            value = self.compute(name, size)
            await asyncio.sleep(0.005)  # A wait in another branch finds it running.
            return value

        self.got(name, await self.job.astep(name, compute))

    async def write(self, name, errands=()):
        async def write(conn):
            value = self.compute(name)
            await conn.execute(WRITE, [self.job.id, name, digest(value)])
            await conn.execute(ORDER_ERRANDS, [self.job.id, Jsonb(errands)])
            return value

        self.got(name, await self.job.atransaction_step(name, write))

    async def sleep(self, name, seconds):
        with self.waiting(name, seconds):
            self.got(name, await self.job.asleep(name, seconds))

    async def receive(self, signal, number, timeout=None):
        try:
            await self._receive(f"{signal} {number}", signal, timeout)
        except SignalTimeout:
            await self._receive(f"{signal} {number} late", signal, None)

    async def run(self, name, items):
        with suppress(JobFailed), self.waiting(name):
            self.got_results(name, items, await self.job.arun(name, self.children(name, items)))

    async def _receive(self, name, signal, timeout):
        with self.waiting(name, timeout):
            self.got(name, await self.job.areceive(name, signal=signal, timeout=timeout))
