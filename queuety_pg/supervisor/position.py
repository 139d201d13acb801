"""One of the `--workers` positions, and the processes that it may have."""

import asyncio

MOST_PROCESSES = 2


class Position:
    """It has room for a process that claims jobs, and for one more, such as one that drains.

    Without that bound, long jobs would pile up in processes that have been replaced.
    """

    def __init__(self, most_processes: int = MOST_PROCESSES) -> None:
        self._room = asyncio.Semaphore(most_processes)

    @property
    def is_full(self) -> bool:
        return self._room.locked()

    async def enter(self) -> None:
        """Waits until there is room for another process. Those who wait are served in turn."""
        await self._room.acquire()

    def leave(self) -> None:
        self._room.release()
