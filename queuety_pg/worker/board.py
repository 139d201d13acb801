"""Memory that a worker process shares with its supervisor.

It stays readable when the worker is frozen or dead, so the supervisor knows exactly which jobs
were running and which of them are overdue.
"""

import mmap
import os
import tempfile
from enum import IntEnum


class Stage(IntEnum):
    STARTING = 0
    SERVING = 1
    LEAVING = 2  # claims no more, and wants a replacement
    DONE = 3  # ended in good order, with nothing left to do
    LEFT = 4  # ended in good order, after LEAVING


STAGE, WORKER_ID, PULSE = range(3)
_HEADER = 3


class Board:
    def __init__(self, slots: int, descriptor: int = -1) -> None:
        memory = memoryview(mmap.mmap(descriptor, self._size(slots)))
        self.header = memory.cast("q")[:_HEADER]
        self.job_ids = memory.cast("q")[_HEADER : _HEADER + slots]  # 0 for a free slot
        self.deadlines = memory.cast("d")[_HEADER + slots :]  # by the monotonic clock

    @staticmethod
    def _size(slots: int) -> int:
        return 8 * (_HEADER + 2 * slots)

    @classmethod
    def new_descriptor(cls, slots: int) -> int:
        with tempfile.TemporaryFile() as file:
            file.truncate(cls._size(slots))
            return os.dup(file.fileno())

    def running(self) -> dict[int, float]:
        """The deadline of each running job."""
        return {id: at for id, at in zip(self.job_ids, self.deadlines, strict=True) if id}
