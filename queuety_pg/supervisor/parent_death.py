"""Makes sure that a process ends with its parent, even while a handler has frozen it."""

import ctypes
import os
import select
import signal
import subprocess
import sys

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent_pipe: int, number: signal.Signals = signal.SIGKILL) -> None:
    """Only the parent holds the pipe open, and it writes no more. So readable means dead."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)
        if select.select([parent_pipe], [], [], 0)[0]:  # it died before we asked
            os._exit(1)
    else:
        start_guard_shell(parent_pipe, number)


def start_guard_shell(parent_pipe: int, number: signal.Signals = signal.SIGKILL) -> None:
    """The portable way: a shell that signals its parent when the pipe closes."""
    script = 'trap "" INT TERM HUP; read _; [ $(ps -o ppid= -p $$) = "$0" ] && kill -"$1" "$0"'
    arguments = [str(os.getpid()), number.name.removeprefix("SIG")]
    subprocess.Popen(["/bin/sh", "-c", script, *arguments], stdin=parent_pipe)
