"""A job's way through its middleware to its handler, each of which may be sync or async."""

import asyncio
import inspect
from typing import Any

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.bridge import Bridge
from queuety_pg.running.current_job import CurrentJob
from queuety_pg.running.handler import Handler, is_async, to_layers
from queuety_pg.running.retry_on import is_retried
from queuety_pg.values.steps import Suspended


class Pipeline:
    """Sync middleware gets a `next` that blocks, and async middleware one that it awaits."""

    def __init__(self, attempt: Attempt, handler: Handler, bridge: Bridge) -> None:
        self._attempt = attempt
        self._handler = handler
        self._bridge = bridge
        self._argument = handler.decode(attempt.payload)
        self._job: Any = self._argument if handler.is_job_class else CurrentJob(attempt)
        self._layers = handler.layers
        if handler.own_middleware:
            self._layers += to_layers(handler.own_middleware(self._argument) or ())
        self._result: Any = None

    def call(self, depth: int) -> Any:
        try:
            value = self._enter(depth)
            return self._keep(self._bridge.wait_for(value) if inspect.isawaitable(value) else value)
        except BaseException as error:
            self._judge(error, depth)
            raise

    async def acall(self, depth: int) -> Any:
        if not self._is_async(depth):
            return await self._bridge.on_thread(lambda: self.call(depth))
        try:
            return self._keep(await self._enter(depth))
        except BaseException as error:
            self._judge(error, depth)
            raise

    def _judge(self, error: BaseException, depth: int) -> None:
        """Only the handler's own exception can rule out a retry. Middleware may still turn it into
        one that is retried. A cancellation by a wait goes on as that wait."""
        if isinstance(error, asyncio.CancelledError) and self._attempt.is_suspended_by(error):
            raise Suspended from None
        if retry_on := self._handler.retry_on:
            is_from_handler = depth == len(self._layers) or self._attempt.refuses_retry
            self._attempt.refuses_retry = is_from_handler and not is_retried(error, retry_on)

    def _is_async(self, depth: int) -> bool:
        return (
            is_async(self._layers[depth]) if depth < len(self._layers) else self._handler.is_async
        )

    def _enter(self, depth: int) -> Any:
        if depth == len(self._layers):
            argument = self._job if self._handler.is_job_class else self._argument
            return self._handler.function(argument)
        proceed = self.acall if self._is_async(depth) else self.call

        def next(job: Any = self._job) -> Any:
            self._job = job
            return proceed(depth + 1)

        return self._layers[depth](self._job, next)

    def _keep(self, value: Any) -> Any:
        """Middleware that returns nothing leaves the handler's result as it is."""
        if value is not None:
            self._result = value
        return self._result
