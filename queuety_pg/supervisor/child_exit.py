"""How a worker process exits: in bounded time, whatever threads and hooks the app has."""

import atexit
import logging
import multiprocessing.util
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from queuety_pg.logs import logger

FLUSH_TIMEOUT = 1.5


def exit_process(status: int, hook_timeout: float) -> NoReturn:
    """Runs the `atexit` hooks. A normal exit would first wait for threads that handlers left."""

    def give_up() -> None:
        logger.warning("the atexit hooks did not finish within %g s", hook_timeout)
        _flush_and_exit(status)

    # This hook waits for the processes of pools, which nobody has told to stop.
    atexit.unregister(multiprocessing.util._exit_function)  # type: ignore[attr-defined]  # noqa: SLF001
    try:
        timer = threading.Timer(hook_timeout, give_up)
        timer.start()
        atexit._run_exitfuncs()  # noqa: SLF001
        timer.cancel()
    finally:
        _flush_and_exit(status)


def _flush_and_exit(status: int) -> NoReturn:
    try:
        # On a thread, since writing to a pipe that nobody reads would block for good.
        flushing = threading.Thread(target=_flush)
        flushing.start()
        flushing.join(FLUSH_TIMEOUT)
    finally:
        os._exit(status)


def _flush() -> None:
    logging.shutdown()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError, ValueError):
            stream.flush()
