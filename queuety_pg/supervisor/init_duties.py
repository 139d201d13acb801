"""What a container's first process must do, and the supervisor does when it is that process."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from queuety_pg.supervisor.signals import drain_signals

_PR_GET_CHILD_SUBREAPER = 37


def heed_signals_while_starting() -> None:
    """The kernel drops a signal for which PID 1 has no handler. No job is claimed yet, so exit."""
    if os.getpid() == 1:
        for number in drain_signals():
            signal.signal(number, lambda *_: os._exit(0))
        signal.signal(signal.SIGQUIT, lambda number, _: os._exit(128 + number))


def adopts_orphans() -> bool:
    is_subreaper = ctypes.c_int(0)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper))
    return os.getpid() == 1 or bool(is_subreaper)


def reap_orphans(own_children: dict[int, Callable[[], object]]) -> None:
    """Each of our own children comes with the function that reaps it, and keeps its status."""
    with suppress(ChildProcessError):  # there are no children left
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if reap := own_children.pop(ended.si_pid, None):
                reap()
            else:
                with suppress(ChildProcessError):  # a thread of the app's was waiting for it
                    os.waitpid(ended.si_pid, os.WNOHANG)
