"""`dispatch_sync`: running a handler in the caller's thread or task, with no row or middleware."""

import asyncio
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from queuety_pg.database.connector import Connector
from queuety_pg.dispatching.items import Dispatchable, name_and_payload
from queuety_pg.handlers.job_class import Job, job_handler
from queuety_pg.handlers.registry import Registry
from queuety_pg.running.attempt import Attempt, Host
from queuety_pg.running.bridge import Bridge
from queuety_pg.running.execute import aexecute, execute
from queuety_pg.values.checks import refuse_unknown
from queuety_pg.values.decoding import as_stored
from queuety_pg.values.warning import warn


class InlineJob:
    def __init__(
        self, registry: Registry, connector: Connector, job: str | Dispatchable, payload: object
    ) -> None:
        if isinstance(job, Job):
            if payload is not None:
                warn(f"the fields of {type(job).__qualname__} are its payload; pass no other")
            handler = job_handler(type(job))
            _, encoded = job.__queuety_job__()
        else:
            name, encoded = name_and_payload(job, payload)
            handler = registry.find(name) or refuse_unknown("handler", name, registry.handlers())
        self._handler = replace(handler, layers=(), own_middleware=None)
        queue = handler.settings.get("queue", "default")
        stored = as_stored(encoded)  # so that the handler gets what a worker would give it
        self._attempt = Attempt(0, handler.name, queue, payload=stored, host=Host(connector))
        self._attempt.created_at = datetime.now(UTC)

    def run(self) -> Any:
        pools = self._attempt.host.transaction_pools
        with closing(Bridge()) as bridge, closing(pools):
            value = execute(self._attempt, self._handler, bridge)
            if bridge.own_loop:
                bridge.wait_for(pools.aclose())
        self._attempt.raise_error()
        return value

    async def arun(self) -> Any:
        if not self._handler.is_async:
            return await asyncio.to_thread(self.run)
        value = await aexecute(self._attempt, self._handler, Bridge())
        await self._attempt.host.transaction_pools.aclose()
        self._attempt.raise_error()
        return value
