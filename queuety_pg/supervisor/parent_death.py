"""Makes sure that a worker process dies with its supervisor, even while a handler has frozen it."""

import ctypes
import os
import select
import signal
import subprocess
import sys

_PR_SET_PDEATHSIG = 1


def die_with_supervisor(parent_pipe: int) -> None:
    """Only the supervisor holds the pipe open, and it writes no more. So readable means dead."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if select.select([parent_pipe], [], [], 0)[0]:  # it died before we asked
            os._exit(1)
    else:
        start_guard_shell(parent_pipe)


def start_guard_shell(parent_pipe: int) -> None:
    """The portable way: a shell that kills its parent when the pipe closes."""
    script = 'trap "" INT TERM HUP; read _; [ $(ps -o ppid= -p $$) = "$0" ] && kill -KILL "$0"'
    subprocess.Popen(["/bin/sh", "-c", script, str(os.getpid())], stdin=parent_pipe)
