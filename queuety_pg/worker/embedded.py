"""A worker inside somebody else's event loop, without a supervising process."""

import asyncio
import threading
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress

from queuety_pg.app import Queuety
from queuety_pg.logs import logger
from queuety_pg.options import to_count
from queuety_pg.worker import process_hooks
from queuety_pg.worker.board import WORKER_ID, Board
from queuety_pg.worker.options import WorkerOptions, parse_queues
from queuety_pg.worker.upkeep import Upkeep
from queuety_pg.worker.worker import Worker

_RETIRE_PATIENCE = 5


@asynccontextmanager
async def run_embedded(
    app: Queuety, queues: str | Sequence[str], concurrency: int
) -> AsyncIterator[None]:
    options = WorkerOptions(
        parse_queues(queues), to_count("concurrency", concurrency), is_supervised=False
    )
    await process_hooks.start_up(app._startup_hooks)
    # Claims and heartbeats get a thread, so that a busy host loop cannot cost the worker its lease.
    control = _Control(app, options, asyncio.get_running_loop())
    threading.Thread(target=control.main, name="queuety-worker", daemon=True).start()
    try:
        await asyncio.shield(asyncio.wrap_future(control.started))
        yield
    finally:
        control.is_stopping = True
        try:
            await asyncio.shield(asyncio.wrap_future(control.ended))
        finally:
            await process_hooks.shut_down(app._shutdown_hooks)


class _Control:
    def __init__(
        self, app: Queuety, options: WorkerOptions, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._app = app
        self._options = options
        self._handler_loop = loop
        self._board = Board(options.concurrency)
        self.started: Future[None] = Future()
        self.ended: Future[None] = Future()
        self.is_stopping = False

    def main(self) -> None:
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
        upkeep = Upkeep(self._app, self._options.queues, self._worker_ids, lambda worker_id: None)
        try:
            await upkeep.prepare()
            self.started.set_result(None)
            duties = asyncio.create_task(upkeep.run())
            while not (self.is_stopping or duties.done()):  # a lost lease calls for a new worker
                await self._work(upkeep, duties)
            if not duties.cancel():
                duties.result()
        finally:
            await upkeep.link.close()

    def _worker_ids(self) -> list[int]:
        return [id for id in [self._board.header[WORKER_ID]] if id]

    async def _work(self, upkeep: Upkeep, duties: asyncio.Task[None]) -> None:
        self._board = board = Board(self._options.concurrency)
        worker = Worker(self._app, self._options, board, self._handler_loop)
        working = asyncio.create_task(worker.run())
        while not (await asyncio.wait([working], timeout=0.05))[0]:
            if self.is_stopping or duties.done():
                worker.drain(self._app._settings.shutdown_grace)
        closing = worker.transaction_pools.aclose()
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(closing, self._handler_loop))
        working.result()

        # A job that is still running keeps its claim until the lease runs out.
        if board.header[WORKER_ID] and not board.running():
            with suppress(TimeoutError):
                await asyncio.wait_for(upkeep.retire(worker.id, [], []), _RETIRE_PATIENCE)
