"""What the Python drivers share. The peers import it too, so it needs only the standard library."""

import os
import time
from pathlib import Path

JOBS_PER_CALL = 1_000
PING_INTERVAL = 0.02


def call_sizes(count: int) -> list[int]:
    return [min(JOBS_PER_CALL, count - done) for done in range(0, count, JOBS_PER_CALL)]


def record_latency(sent: float) -> None:
    milliseconds = (time.monotonic() - sent) * 1000
    with Path(os.environ["LATENCIES"]).open("a") as file:
        file.write(f"{milliseconds}\n")
