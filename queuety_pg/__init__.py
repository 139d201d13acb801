"""A job queue that lives inside PostgreSQL."""

import sys

# `python -m queuety_pg` puts the current folder first, where a queue.py would break our imports.
if sys.argv[:1] == ["-m"] and sys.orig_argv[-len(sys.argv)] == __name__ and not sys.flags.safe_path:
    sys.path.append(sys.path.pop(0))

from queuety_pg.app import Queuety
from queuety_pg.dispatching.builders import PendingBatch, PendingChain, PendingJob
from queuety_pg.errors import (
    Bury,
    ClaimLost,
    DatabaseUnavailable,
    InvalidInput,
    JobFailed,
    JobTimeout,
    QueuetyError,
    RemoteError,
    ResultLost,
    Retry,
    SchemaError,
    SignalTimeout,
    Snooze,
    WaitTimeout,
    WorkerLost,
)
from queuety_pg.handlers.job_class import Job
from queuety_pg.handlers.task import Task
from queuety_pg.running.current_job import CurrentJob, current_job
from queuety_pg.values.records import BatchRecord, JobRecord, Priority, ScheduleRecord

__all__ = [
    "BatchRecord",
    "Bury",
    "ClaimLost",
    "CurrentJob",
    "DatabaseUnavailable",
    "InvalidInput",
    "Job",
    "JobFailed",
    "JobRecord",
    "JobTimeout",
    "PendingBatch",
    "PendingChain",
    "PendingJob",
    "Priority",
    "Queuety",
    "QueuetyError",
    "RemoteError",
    "ResultLost",
    "Retry",
    "ScheduleRecord",
    "SchemaError",
    "SignalTimeout",
    "Snooze",
    "Task",
    "WaitTimeout",
    "WorkerLost",
    "current_job",
]

# Pickles that version 0.1 wrote name our records and Priority by these modules.
sys.modules["queuety_pg.records"] = sys.modules[JobRecord.__module__]
sys.modules["queuety_pg.options"] = sys.modules[Priority.__module__]
