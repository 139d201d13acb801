"""The program that a supervisor starts for each worker process."""

import asyncio
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.errors import QueuetyError
from queuety_pg.loading import load_app
from queuety_pg.logs import configure_logging, logger
from queuety_pg.worker import process_hooks
from queuety_pg.worker.board import STAGE, Board, Stage
from queuety_pg.worker.lifeline import die_with_supervisor, kill_descendants
from queuety_pg.worker.options import WorkerOptions
from queuety_pg.worker.worker import Worker

STOP_NOW = signal.SIGUSR1
HOOK_PATIENCE = 5.0


@dataclass
class Orders:
    """Sent through the lifeline, not the command line, where the DSN's password would show."""

    app: str
    arguments: dict[str, Any]
    options: WorkerOptions
    import_path: list[str]
    log_format: str
    metrics_directory: str | None = None
    number: int = 0  # the lowest that no living sibling has


def main(lifeline: int, board_descriptor: int) -> None:
    with open(lifeline, "rb", closefd=False) as pipe:
        orders = msgspec.json.decode(pipe.readline(), type=Orders)
    die_with_supervisor(lifeline)
    board = Board(orders.options.concurrency, board_descriptor)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is claimed yet, so just end
    sys.path[:] = orders.import_path

    status = 1
    try:
        observers = []
        if orders.metrics_directory is not None:  # before the app makes any metric of its own
            from queuety_pg.worker.prometheus import attempt_counter

            observers.append(attempt_counter(orders.metrics_directory, orders.number))
        app = load_app(orders.app)
        app._finish_observers += observers
        app._override(**orders.arguments)
        configure_logging(orders.log_format)
        asyncio.new_event_loop().run_until_complete(_work(app, orders.options, board))
        status = 0
    except QueuetyError as error:
        logger.error("%s", error)
    except BaseException:
        logger.exception("the worker process failed")
    if board.running():  # what a stuck handler started must not run beside its retry
        kill_descendants(os.getpid())
    logging.shutdown()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)  # a normal exit would wait for threads that handlers left behind


async def _work(app: Queuety, options: WorkerOptions, board: Board) -> None:
    handler_loop = asyncio.new_event_loop()
    threading.Thread(
        target=_run_forever, args=[handler_loop], name="async-jobs", daemon=True
    ).start()

    def on_handler_loop(coroutine: Coroutine[Any, Any, None]) -> asyncio.Future[None]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, handler_loop))

    await on_handler_loop(process_hooks.start_up(app._startup_hooks))
    worker = Worker(app, options, board, handler_loop)
    grace = app._settings.shutdown_grace
    for number, seconds in ((signal.SIGTERM, grace), (signal.SIGINT, grace), (STOP_NOW, 0)):
        asyncio.get_running_loop().add_signal_handler(number, worker.drain, seconds)
    # A process that a handler forks must not pass its own signals on to this loop.
    os.register_at_fork(after_in_child=_forget_signals)

    gc.freeze()  # what start-up loaded is here to stay, so collections need not walk it
    await worker.run()
    board.header[STAGE] = Stage.LEFT if board.header[STAGE] == Stage.LEAVING else Stage.DONE
    if app._shutdown_hooks:
        # With a job still running, every moment delays its retry, and the loop may be blocked.
        patience = 0.5 if board.running() else HOOK_PATIENCE
        await asyncio.wait(
            [on_handler_loop(process_hooks.shut_down(app._shutdown_hooks))], timeout=patience
        )


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a task that a handler started
            loop.run_forever()


def _forget_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, STOP_NOW):
        signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
