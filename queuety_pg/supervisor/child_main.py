"""The program that a supervisor starts for each worker process."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.loading import load_app
from queuety_pg.logs import configure_logging, logger
from queuety_pg.running import process_hooks
from queuety_pg.running.attempt import Attempt
from queuety_pg.running.bridge import LoopThread
from queuety_pg.supervisor.parent_death import die_with_supervisor
from queuety_pg.values.errors import QueuetyError
from queuety_pg.worker import programs, tracking
from queuety_pg.worker.loop import Worker
from queuety_pg.worker.shared_state import STAGE, SharedState, Stage
from queuety_pg.worker.spec import WorkerOptions, make_spec

STOP_NOW = signal.SIGUSR1
SHUTDOWN_HOOK_TIMEOUT = 5.0


@dataclass
class ChildConfig:
    """It is sent through a pipe, since a command line would show the DSN's password."""

    app: str
    arguments: dict[str, Any]
    options: WorkerOptions
    import_path: list[str]
    log_format: str
    metrics_directory: str | None = None
    number: int = 0  # the lowest that none of the supervisor's other processes has


def main(parent_pipe: int, shared_descriptor: int) -> None:
    with open(parent_pipe, "rb", closefd=False) as pipe:
        config = msgspec.json.decode(pipe.readline(), type=ChildConfig)
    die_with_supervisor(parent_pipe)
    shared = SharedState(config.options.concurrency, shared_descriptor)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is claimed yet, so just end
    tracking.track_what_jobs_start()
    tracking.mark_unowned_as(programs.SHARED)
    sys.path[:] = config.import_path

    status = 1
    try:
        count = None
        if config.metrics_directory is not None:  # before the app makes any metric of its own
            from queuety_pg.supervisor.attempt_metrics import attempt_counter

            count = attempt_counter(config.metrics_directory, config.number)
        app = load_app(config.app)
        app.internals.connector.override(**config.arguments)
        configure_logging(config.log_format)
        asyncio.new_event_loop().run_until_complete(_work(app, config.options, shared, count))
        status = 0
    except QueuetyError as error:
        logger.error("%s", error)
    except BaseException:
        logger.exception("the worker process failed")
    if shared.running():  # what a stuck handler started must not run beside its retry
        programs.kill(programs.descendants_of(os.getpid()))
    logging.shutdown()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)  # a normal exit would wait for threads that handlers left behind


async def _work(
    app: Queuety,
    options: WorkerOptions,
    shared: SharedState,
    count: Callable[[list[Attempt]], None] | None,
) -> None:
    connector, registry = app.internals.connector, app.internals.registry
    handler_loop = LoopThread().loop

    def on_handler_loop(coroutine: Coroutine[Any, Any, None]) -> asyncio.Future[None]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, handler_loop))

    await on_handler_loop(process_hooks.start_up(registry.startup_hooks))
    tracking.mark_unowned_as(programs.UNKNOWN)
    worker = Worker(make_spec(registry, connector, options), shared, handler_loop)
    if count:
        worker.on_finished = count
    grace = connector.settings.shutdown_grace
    for number, seconds in ((signal.SIGTERM, grace), (signal.SIGINT, grace), (STOP_NOW, 0)):
        asyncio.get_running_loop().add_signal_handler(number, worker.drain, seconds)
    # A process that a handler forks must not pass its own signals on to this loop.
    os.register_at_fork(after_in_child=_forget_signals)

    gc.freeze()  # what start-up loaded is here to stay, so collections need not walk it
    await worker.run()
    shared.header[STAGE] = Stage.REPLACED if shared.header[STAGE] == Stage.REPLACING else Stage.DONE
    if hooks := registry.shutdown_hooks:
        # With a job still running, every moment delays its retry, and the loop may be blocked.
        timeout = 0.5 if shared.running() else SHUTDOWN_HOOK_TIMEOUT
        await asyncio.wait([on_handler_loop(process_hooks.shut_down(hooks))], timeout=timeout)


def _forget_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, STOP_NOW):
        signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
