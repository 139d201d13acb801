"""Memory that a worker process shares with its supervisor.

It stays readable when the worker is frozen or dead, so the supervisor knows exactly which jobs
were running and which of them are overdue.
"""

import ctypes
import mmap
import os
import tempfile
from enum import IntEnum


class Stage(IntEnum):
    STARTING = 0
    SERVING = 1
    REPLACING = 2  # it claims no more, and wants a process started in its place
    DONE = 3  # it ended in good order, with nothing left to do
    REPLACED = 4  # it ended in good order, after REPLACING


# The fields of the header. TICKS goes up for as long as the process is not frozen. SUSPECTS
# counts the jobs that it has claimed, and wants another process to run alone.
STAGE, WORKER_ID, TICKS, SUSPECTS = range(4)
_HEADER = 4
_MFD_CLOEXEC = 1


class SharedState:
    def __init__(self, slots: int, descriptor: int = -1) -> None:
        self.is_supervised = descriptor != -1
        memory = memoryview(mmap.mmap(descriptor, _size(slots)))
        self.header = memory.cast("q")[:_HEADER]
        self.job_ids = memory.cast("q")[_HEADER : _HEADER + slots]  # 0 for a free slot
        self.deadlines = memory.cast("d")[_HEADER + slots :]  # by the monotonic clock

    def running(self) -> dict[int, float]:
        """The deadline of each running job."""
        return {id: at for id, at in zip(self.job_ids, self.deadlines, strict=True) if id}


def new_descriptor(slots: int) -> int:
    descriptor = anonymous_file()
    os.ftruncate(descriptor, _size(slots))
    return descriptor


def anonymous_file() -> int:
    """In memory if the system can do that, since a container may have no folder to write to."""
    # Some builds of Python, such as conda-forge's, lack os.memfd_create.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    if create and (descriptor := int(create(b"queuety-pg", _MFD_CLOEXEC))) >= 0:
        return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _size(slots: int) -> int:
    return 8 * (_HEADER + 2 * slots)
