"""The program that a supervisor starts for each worker process."""

import asyncio
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

import msgspec

from queuety_pg.app import Queuety
from queuety_pg.loading import load_app
from queuety_pg.logs import configure_logging, hooks_may_set_up_logging, logger
from queuety_pg.running import process_hooks
from queuety_pg.running.attempt import Attempt
from queuety_pg.running.bridge import LoopThread
from queuety_pg.supervisor.breakpoints import refuse_breakpoints
from queuety_pg.supervisor.child_exit import FLUSH_TIMEOUT, exit_process
from queuety_pg.supervisor.parent_death import die_with_parent
from queuety_pg.supervisor.signals import STOP_NOW, drain_signals
from queuety_pg.values.errors import QueuetyError
from queuety_pg.worker import programs, tracking
from queuety_pg.worker.loop import Worker
from queuety_pg.worker.shared_state import STAGE, SharedState, Stage
from queuety_pg.worker.spec import WorkerOptions, make_spec

_HOOK_TIMEOUT = 5.0  # for the shutdown hooks, and again for those of atexit
LONGEST_EXIT = 2 * _HOOK_TIMEOUT + FLUSH_TIMEOUT


@dataclass
class ChildConfig:
    """It is sent through a pipe, since a command line would show the DSN's password."""

    app: str
    arguments: dict[str, Any]
    options: WorkerOptions
    import_path: list[str]
    log_format: str
    metrics_directory: str | None = None
    metrics_files: list[int] = field(default_factory=list)  # in its stead, by process number
    number: int = 0  # the lowest that none of the supervisor's other processes has


def main(parent_pipe: int, shared_descriptor: int) -> None:
    with open(parent_pipe, "rb", closefd=False) as pipe:
        config = msgspec.json.decode(pipe.readline(), type=ChildConfig)
    die_with_parent(parent_pipe)
    shared = SharedState(config.options.concurrency, shared_descriptor)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is claimed yet, so just end
    tracking.track_what_jobs_start()
    tracking.mark_unowned_as(programs.SHARED)
    sys.path[:] = config.import_path
    print_line_by_line()

    status, loop = 1, asyncio.new_event_loop()
    try:
        count = None
        if config.metrics_directory or config.metrics_files:  # before the app makes any metric
            from queuety_pg.supervisor.attempt_metrics import attempt_counter

            count = attempt_counter(config.metrics_directory, config.metrics_files, config.number)
        try:
            app = load_app(config.app)
        finally:  # after the app's own set-up, and in time to tell of its failure
            configure_logging(config.log_format)
        app.internals.connector.override(**config.arguments)
        if config.options.is_debugging:
            from queuety_pg.supervisor.debugger import use_debugger  # pdb is slow to import

            use_debugger()
        else:
            refuse_breakpoints()
        loop.run_until_complete(_work(app, config.options, shared, count))
        status = 0
    except QueuetyError as error:
        logger.error("%s", error)
    except BaseException:
        logger.exception("the worker process failed")
    if shared.running():  # what a stuck handler started must not run beside its retry
        programs.kill(programs.descendants_of(os.getpid()))
    exit_process(status, _hook_timeout(shared))


def print_line_by_line() -> None:
    """Python holds back what is printed to a pipe or a file, until there is a bufferful."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)


def _hook_timeout(shared: SharedState) -> float:
    """With a job still running, every moment delays its retry, and its loop may be blocked."""
    return 0.5 if shared.running() else _HOOK_TIMEOUT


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

    with hooks_may_set_up_logging():
        await on_handler_loop(process_hooks.start_up(registry.startup_hooks))
    tracking.track_anyio()
    tracking.mark_unowned_as(programs.UNKNOWN)
    worker = Worker(make_spec(registry, connector, options), shared, handler_loop)
    if count:
        worker.on_finished = count
    grace = connector.settings.shutdown_grace
    grace_by_signal = dict.fromkeys(drain_signals(), grace) | {STOP_NOW: 0}
    for number, seconds in grace_by_signal.items():
        asyncio.get_running_loop().add_signal_handler(number, worker.drain, seconds)
    # A process that a handler forks must not pass its own signals on to this loop.
    os.register_at_fork(after_in_child=_forget_signals)

    gc.freeze()  # what start-up loaded is here to stay, so collections need not walk it
    await worker.run()
    shared.header[STAGE] = Stage.REPLACED if shared.header[STAGE] == Stage.REPLACING else Stage.DONE
    if hooks := registry.shutdown_hooks:
        timeout = None if options.is_debugging and not shared.running() else _hook_timeout(shared)
        await asyncio.wait([on_handler_loop(process_hooks.shut_down(hooks))], timeout=timeout)


def _forget_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in (*drain_signals(), STOP_NOW):
        signal.signal(number, signal.SIG_DFL)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
