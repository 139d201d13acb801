"""Running a handler in the caller's own thread or task, without a row."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec

from queuety_pg.attempt import Attempt, running_attempt
from queuety_pg.handlers import encode_job, job_handler
from queuety_pg.job import Job
from queuety_pg.options import refuse_unknown, to_name
from queuety_pg.payloads import encode_payload
from queuety_pg.transaction import TransactionPools


class RunInline:
    """The step behind `dispatch_sync`, and the host of its job."""

    def __init__(self, app: Any, job: str | Job, payload: object) -> None:
        self.app = app
        if isinstance(job, Job):
            self._handler, encoded = job_handler(type(job)), encode_job(job)
            self._argument: object = job
        else:
            self._handler = app._find_handler(to_name("handler", job)) or refuse_unknown(
                "handler", job, app._own_handlers()
            )
            # Through JSON, so that the handler gets what a worker would give it.
            encoded = encode_payload({} if payload is None else payload)
            self._argument = self._handler.decode(encoded)
        queue = self._handler.settings.get("queue", "default")
        self._attempt = Attempt(
            0,
            self._handler.name,
            queue,
            1,
            1,
            None,
            0,
            None,
            msgspec.Raw(b"null"),
            encoded,
            host=self,
        )

    @cached_property
    def transaction_pools(self) -> TransactionPools:
        return TransactionPools(self.app._settings.dsn, 1)

    def report_progress(self, attempt: Attempt, value: msgspec.Raw) -> None:
        """There is no row to store it in."""

    def move_deadline(self, attempt: Attempt) -> None:
        """Nothing watches it."""

    def run(self) -> Any:
        with self._as_current_job():
            result = self._handler.function(self._argument)
            if not inspect.isawaitable(result):
                return result
            # In a thread, since this one may be running an event loop of its own.
            with ThreadPoolExecutor(1) as thread:
                context = contextvars.copy_context()
                return thread.submit(context.run, asyncio.run, self._finish(result)).result()

    async def arun(self) -> Any:
        if not self._handler.is_async:
            return await asyncio.to_thread(self.run)
        with self._as_current_job():
            return await self._finish(self._handler.function(self._argument))

    async def _finish(self, result: Awaitable[Any]) -> Any:
        try:
            return await result
        finally:
            if "transaction_pools" in vars(self):
                await self.transaction_pools.aclose()

    @contextmanager
    def _as_current_job(self) -> Iterator[None]:
        token = running_attempt.set(self._attempt)
        try:
            yield
        finally:
            running_attempt.reset(token)
            if "transaction_pools" in vars(self):
                self.transaction_pools.close()
