"""`app.worker()`: a worker inside the caller's event loop, without a supervising process."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial

from queuety_pg.database import queries
from queuety_pg.database.connector import Connector
from queuety_pg.handlers.registry import Registry
from queuety_pg.logs import log_in_background, logger
from queuety_pg.running import process_hooks
from queuety_pg.values.checks import to_count
from queuety_pg.worker.loop import Worker
from queuety_pg.worker.maintenance import Maintenance
from queuety_pg.worker.shared_state import WORKER_ID, SharedState
from queuety_pg.worker.spec import WorkerOptions, WorkerSpec, make_spec, parse_queues
from queuety_pg.worker.tracking import track_anyio, track_what_jobs_start

_RETIRE_TIMEOUT = 5


@asynccontextmanager
async def run_embedded(
    registry: Registry, connector: Connector, queues: str | Sequence[str], concurrency: int
) -> AsyncIterator[None]:
    options = WorkerOptions(
        parse_queues(queues), to_count("concurrency", concurrency), is_supervised=False
    )
    track_what_jobs_start()
    await process_hooks.start_up(registry.startup_hooks)
    track_anyio()
    # Claims and heartbeats get a thread, so that a busy host loop cannot cost the worker its lease.
    control = _Control(partial(make_spec, registry, connector, options), asyncio.get_running_loop())
    threading.Thread(target=control.main, name="queuety-worker", daemon=True).start()
    try:
        await asyncio.shield(asyncio.wrap_future(control.started))
        yield
    finally:
        control.is_stopping = True
        try:
            await asyncio.shield(asyncio.wrap_future(control.ended))
        finally:
            await process_hooks.shut_down(registry.shutdown_hooks)


class _Control:
    def __init__(self, get_spec: Callable[[], WorkerSpec], loop: asyncio.AbstractEventLoop) -> None:
        # The spec is made on the thread, since Django imports modules for it that may use the ORM.
        self._get_spec = get_spec
        self._handler_loop = loop
        self._shared = SharedState(0)
        self.started: Future[None] = Future()
        self.ended: Future[None] = Future()
        self.is_stopping = False

    def main(self) -> None:
        log_in_background()
        try:
            asyncio.run(self._run())
        except BaseException as error:
            if self.started.done():
                logger.error("the worker has stopped: %s", error)
                self.ended.set_exception(error)
                return
            self.started.set_exception(error)
        self.ended.set_result(None)

    async def _run(self) -> None:
        spec = self._get_spec()
        maintenance = Maintenance(spec, self._worker_ids, lambda worker_id: None)
        try:
            await maintenance.prepare()
            self.started.set_result(None)
            duties = asyncio.create_task(maintenance.run())
            while not (self.is_stopping or duties.done()):  # a lost lease calls for a new worker
                await self._work(spec, maintenance, duties)
            if not duties.cancel():
                duties.result()
        finally:
            await maintenance.close()

    def _worker_ids(self) -> list[int]:
        return [id for id in [self._shared.header[WORKER_ID]] if id]

    async def _work(
        self, spec: WorkerSpec, maintenance: Maintenance, duties: asyncio.Task[None]
    ) -> None:
        self._shared = shared = SharedState(spec.options.concurrency)
        worker = Worker(spec, shared, self._handler_loop)
        working = asyncio.create_task(worker.run())
        while not (await asyncio.wait([working], timeout=0.05))[0]:
            if self.is_stopping or duties.done():
                worker.drain(spec.settings.shutdown_grace)
        closing = worker.transaction_pools.aclose()
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(closing, self._handler_loop))
        working.result()

        # A job that is still running keeps its claim until the lease runs out.
        if shared.header[WORKER_ID] and not shared.running():
            retiring = maintenance.connection.run_with_retries(queries.retire_worker(worker.id))
            with suppress(TimeoutError):
                await asyncio.wait_for(retiring, _RETIRE_TIMEOUT)
