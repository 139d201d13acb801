"""What the Python drivers share. The peers import it too, so it needs only the standard library."""

import os
import time
from functools import cache

JOBS_PER_CALL = 1_000
PING_INTERVAL = 0.02
GROUPS = 1_000

# Variables that name files, to which every process of a trial appends. LATENCIES has a line for
# each job, and the others a byte, so that their size is a count that costs the database nothing.
TALLIES = ("LATENCIES", "DISPATCHED", "STARTED", "SUCCEEDED", "READY")


def calls(count: int) -> list[range]:
    """The numbers of the jobs in each call."""
    return [range(count)[done : done + JOBS_PER_CALL] for done in range(0, count, JOBS_PER_CALL)]


@cache
def _descriptor(name: str) -> int:
    return os.open(os.environ[name], os.O_WRONLY | os.O_APPEND)


def add_to_tally(name: str) -> None:
    os.write(_descriptor(name), b".")


def tally(name: str) -> int:
    return os.fstat(_descriptor(name)).st_size


def record_latency(sent: float) -> None:
    milliseconds = (time.monotonic() - sent) * 1000
    os.write(_descriptor("LATENCIES"), b"%.3f\n" % milliseconds)
