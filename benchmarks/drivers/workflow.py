"""What the drivers of durable steps share. It needs only the standard library.

Each engine has two workflows, and an async twin of the first:

    five_steps   passes a number through five steps that add one, and counts itself as SUCCEEDED
    signalled    stores a step, waits for a signal that holds a time, and records the latency
"""

import json
from typing import NamedTuple

STEP_NAMES = ("one", "two", "three", "four", "five")
QUEUE = "bench"


class Settings(NamedTuple):
    """How the workers of a trial are set up. The counts are totals, which the processes share."""

    processes: int = 1
    is_async: bool = False
    slots: int = 20
    # The rest are for the peers. queuety-pg does not poll, and chooses the other two itself.
    connections: int = 20
    prefetch: int = 1  # How many jobs may be claimed for each slot.
    poll_seconds: float = 0.01

    def as_argument(self) -> str:
        return json.dumps(self)

    @classmethod
    def of_one_process(cls, argument: str) -> "Settings":
        whole = cls(*json.loads(argument))
        return whole._replace(
            slots=whole.slots // whole.processes, connections=whole.connections // whole.processes
        )


def add_one(number: int) -> int:
    return number + 1


async def async_add_one(number: int) -> int:
    return number + 1
