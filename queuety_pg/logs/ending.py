"""The end of a process whose log may be blocked."""

import atexit
import logging
import select
import sys
from contextlib import suppress

from queuety_pg.logs.background import flush_logs


def finish_logging() -> None:
    """Waits a bounded time for the queued lines. If they are stuck, it sees to it that Python's
    own flushing at exit does not wait for the locks that the writer holds.

    A command calls it as it ends, since Python flushes a script's streams before any atexit hook.
    """
    if flush_logs():
        return
    atexit.unregister(finish_logging)
    logging._handlerList.clear()  # type: ignore[attr-defined]  # noqa: SLF001
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        if _is_full(getattr(sys, name)):
            setattr(sys, name, None)


def _is_full(stream: object) -> bool:
    with suppress(OSError, TypeError, ValueError):  # it is closed, or is no file
        return not select.select([], [stream], [], 0)[1]  # type: ignore[type-var]
    return False


atexit.register(finish_logging)  # so early that it runs after the app's hooks, which may log
