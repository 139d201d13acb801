"""Kills the programs that handlers started, if the supervisor is killed and so cannot."""

import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from queuety_pg.worker import programs

# Each line lists the worker processes. The pipe closes when the supervisor ends.
_SCRIPT = """trap "" INT TERM HUP; exec 3<&0
(while read -r line <&3; do pids=$line; done; [ -z "$pids" ] || exec "$@" $pids) &"""


class ProgramGuard:
    """A waiting shell, in a process group of its own so that a kill of ours spares it."""

    def __init__(self) -> None:
        listening, self._pipe = os.pipe()
        # When a container's first process ends, the kernel kills all the others.
        if programs.can_mark() and os.getpid() != 1:
            subprocess.run(
                ["/bin/sh", "-c", _SCRIPT, "guard", sys.executable, "-P", programs.__file__],
                stdin=listening,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
        os.close(listening)

    def watch(self, worker_pids: Iterable[int]) -> None:
        with suppress(BrokenPipeError):
            os.write(self._pipe, f"{' '.join(map(str, worker_pids))}\n".encode())

    def close(self) -> None:
        os.close(self._pipe)
