"""What a worker was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from queuety_pg.options import refuse, to_name


@dataclass(frozen=True)
class WorkerOptions:
    queues: list[str] | None = None  # in order of service; None for all
    concurrency: int = 10
    mode: Literal["work", "flush", "once"] = "work"
    max_jobs: int | None = None
    max_memory: int | None = None  # megabytes
    is_supervised: bool = True


def parse_queues(queues: str | Sequence[str]) -> list[str] | None:
    names = [name.strip() for name in queues.split(",")] if isinstance(queues, str) else queues
    if not names:
        refuse("queues", "at least one name, or *", queues)
    return None if "*" in names else [to_name("queue", name) for name in names]
