"""What the database says of a job, a batch or a schedule."""

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal

Status = Literal["pending", "processing", "completed", "buried", "cancelled"]


class Priority(IntEnum):
    LOW = 0
    NORMAL = 1
    HIGH = 2
    URGENT = 3


@dataclass(frozen=True)
class JobRecord:
    """A row of the `queuety_jobs` view."""

    id: int
    queue: str
    handler: str
    payload: Any
    priority: Priority
    status: Status
    attempts: int
    max_attempts: int
    available_at: datetime
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    last_error: str | None
    result: Any
    progress: Any
    batch_id: int | None = None  # the tracked batch that it is a member of


@dataclass(frozen=True)
class BatchRecord:
    """A row of the `queuety_batches` view."""

    id: int
    name: str | None
    total: int
    pending: int
    completed: int
    buried: int
    cancelled: int
    allow_failures: bool
    created_at: datetime
    cancelled_at: datetime | None
    finished_at: datetime | None

    @property
    def progress(self) -> float:
        """The share of its jobs that have finished, from 0 to 1."""
        return 1 - self.pending / self.total if self.total else 1.0


@dataclass(frozen=True)
class ScheduledJob:
    """How one of a schedule's jobs stands."""

    id: int
    status: Status
    error: str | None  # the start of its last error, unless it has completed
    at: datetime  # when it ended, or else when it was dispatched


@dataclass(frozen=True)
class ScheduleProblem:
    kind: str  # stopped, overdue, unserved, queue_paused, skipping, failing or undeclared
    message: str
    job_id: int | None  # the job that it skips for, or that has failed


@dataclass(frozen=True)
class ScheduleRecord:
    name: str
    job: dict[str, Any]
    cron: str | None
    every: float | None  # seconds
    timezone: str
    overlap: Literal["allow", "skip"]
    next_at: datetime | None  # None while it is paused, or no worker has read its cron yet
    last_tick_at: datetime | None
    last_job_id: int | None
    last_error: str | None
    is_paused: bool = False
    paused_at: datetime | None = None
    last_job: ScheduledJob | None = None  # these two are None once retention has deleted the job
    last_outcome: ScheduledJob | None = None  # the last job that has ended
    problems: tuple[ScheduleProblem, ...] = ()
