"""A worker process's part of the Prometheus metrics: files that its supervisor sums."""

import os
from collections.abc import Callable

from prometheus_client import Counter, Histogram, multiprocess, values

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.protocol import outcome_of
from queuety_pg.supervisor.metrics_in_memory import write_metrics_to

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600)


def attempt_counter(
    directory: str | None, files_in_memory: list[int], number: int
) -> Callable[[list[Attempt]], None]:
    """Files are named by the process's number, not its pid, so that a replacement reuses them."""
    pid, name = os.getpid(), f"worker{number}"
    if directory is None:
        write_metrics_to(files_in_memory[number])
    else:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        multiprocess.mark_process_dead(name, directory)  # type: ignore[no-untyped-call]
    values.ValueClass = values.MultiProcessValue(  # type: ignore[no-untyped-call]
        lambda: name if os.getpid() == pid else os.getpid()
    )
    ended = Counter("queuety_attempts", "Attempts that ended.", ["queue", "handler", "outcome"])
    seconds = Histogram(
        "queuety_attempt_seconds", "How long attempts ran.", ["queue", "handler"], buckets=_BUCKETS
    )

    def count(attempts: list[Attempt]) -> None:
        for attempt in attempts:
            ended.labels(attempt.queue, attempt.handler, outcome_of(attempt)).inc()
            seconds.labels(attempt.queue, attempt.handler).observe(attempt.seconds)

    return count
