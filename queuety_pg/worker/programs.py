"""Finds and kills the programs that a worker process started.

Each carries a mark, which names the process and the program's owner there. The mark is kept in the
soft RLIMIT_RSS, which Linux ignores. A limit passes to every descendant, and unlike a parent's id
or an environment variable it outlasts the parent and survives `env -i`.

This file also runs as a script, so it imports nothing from the package.
"""

import functools
import os
import re
import resource
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

UNKNOWN, SHARED = 0, 1  # owners: nobody can tell, and the process as a whole
ATTEMPTS = range(2, 2**30)  # the other owners

# A mark is far above any real size, for the sake of programs that read the limit. It is a whole
# number of kilobytes, so that a shell's `ulimit` can set it.
_BASE, _PER_PROCESS, _PER_OWNER = 2**62, 2**40, 2**10
_LIMIT_LINE = re.compile(r"^Max resident set +(\d+)", re.MULTILINE)


def mark_for(owner: int) -> int:
    return _BASE + os.getpid() * _PER_PROCESS + owner * _PER_OWNER


def set_mark(mark: int, pid: int = 0) -> None:
    resource.prlimit(pid, resource.RLIMIT_RSS, (mark, resource.RLIM_INFINITY))


def get_mark() -> int:
    return resource.getrlimit(resource.RLIMIT_RSS)[0]


@functools.cache
def can_mark() -> bool:
    """False on other systems than 64-bit Linux, and in a sandbox that refuses the limit."""
    original, hard = resource.getrlimit(resource.RLIMIT_RSS)
    if sys.platform != "linux" or hard != resource.RLIM_INFINITY:
        return False
    try:
        set_mark(mark_for(SHARED))
        try:
            return _owner_of(os.getpid(), os.getpid()) == SHARED
        finally:
            set_mark(original)
    except OSError:
        return False


def programs_of(worker_pid: int) -> dict[psutil.Process, int]:
    """Those that still run, with their owners. One that left our session did so on purpose."""
    if not can_mark():
        return dict.fromkeys(descendants_of(worker_pid), UNKNOWN)
    found, session = {}, os.getsid(0)
    for pid in psutil.pids():
        try:
            if pid == worker_pid or os.getsid(pid) != session:
                continue
            owner = _owner_of(pid, worker_pid)
            if owner is not None and _must_end(process := psutil.Process(pid)):
                found[process] = owner
        except (OSError, psutil.Error):  # it has ended, or is hidden from us
            continue
    return found


def descendants_of(pid: int) -> list[psutil.Process]:
    """Needs no marks, but misses a program whose parent has ended."""
    found = []
    with suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == os.getsid(0) and _must_end(process):
                    found.append(process)
    return found


def kill(programs: Iterable[psutil.Process]) -> None:
    for program in programs:
        with suppress(psutil.Error):
            program.kill()


def kill_programs_of(worker_pid: int, owner: int | None = None) -> bool:
    """Kills that owner's, or all. Returns whether any still ran, in which case call it again."""
    for _ in range(2):  # a program that starts another and ends can slip through a single look
        if found := [p for p, its in programs_of(worker_pid).items() if owner in (None, its)]:
            kill(found)
            return True
    return False


def _owner_of(pid: int, worker_pid: int) -> int | None:
    # Anyone may read this file, whereas prlimit() refuses a program that runs as another user.
    if line := _LIMIT_LINE.search(Path(f"/proc/{pid}/limits").read_text()):
        marked_by, rest = divmod(int(line[1]) - _BASE, _PER_PROCESS)
        if marked_by == worker_pid:
            return rest // _PER_OWNER
    return None


def _must_end(process: psutil.Process) -> bool:
    if process.status() == psutil.STATUS_ZOMBIE:
        return process.num_threads() > 1
    # The tracker frees shared memory once the others are gone, and then ends by itself.
    return not any("from multiprocessing.resource_tracker import" in a for a in process.cmdline())


if __name__ == "__main__":
    while [pid for pid in sys.argv[1:] if kill_programs_of(int(pid))]:
        time.sleep(0.1)
