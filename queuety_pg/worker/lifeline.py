"""Makes sure that a worker process dies with its supervisor, even while a handler has frozen it."""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1


def die_with_supervisor(lifeline: int) -> None:
    """`lifeline` is a pipe that only the supervisor holds open, and writes nothing more to."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if select.select([lifeline], [], [], 0)[0]:  # it died before we asked
            os._exit(1)
    else:
        post_guard(lifeline)


def post_guard(lifeline: int) -> None:
    """The portable way: a shell that kills its parent when the pipe closes."""
    script = 'trap "" INT TERM HUP; read _; [ $(ps -o ppid= -p $$) = "$0" ] && kill -KILL "$0"'
    subprocess.Popen(["/bin/sh", "-c", script, str(os.getpid())], stdin=lifeline)


def kill_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        for descendant in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()
