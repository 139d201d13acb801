"""Jobs, as the TaskResult objects of Django's tasks framework."""

import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from queuety_pg import errors
from queuety_pg.contrib.django.framework import base
from queuety_pg.contrib.django.tasks_index import declared

# Django counts attempts by their workers' ids. The queue does not record who made each.
_WORKER_ID = "queuety-pg"
_STATUSES = {
    "pending": base.TaskResultStatus.READY,
    "processing": base.TaskResultStatus.RUNNING,
    "completed": base.TaskResultStatus.SUCCESSFUL,
    "buried": base.TaskResultStatus.FAILED,
    "cancelled": base.TaskResultStatus.FAILED,
}


def overrides_of(task: Any) -> dict[str, Any]:
    """What `using()` changed. It goes in the payload, since a job's columns cannot hold it all."""
    original = declared(task.module_path)
    overrides = {
        name: getattr(task, name)
        for name in ("backend", "priority", "queue_name")
        if getattr(task, name) != getattr(original, name, None)
    }
    return overrides | ({"run_after": task.run_after.isoformat()} if task.run_after else {})


def is_task_payload(payload: object) -> bool:
    return (
        isinstance(payload, dict)
        and payload.keys() <= {"args", "kwargs", "using"}
        and isinstance(payload.get("args", []), list)
        and isinstance(payload.get("kwargs", {}), dict)
    )


def just_enqueued(task: Any, job_id: int, payload: dict[str, Any]) -> Any:
    return base.TaskResult(
        task=task,
        id=str(job_id),
        status=base.TaskResultStatus.READY,
        enqueued_at=timezone.now(),
        started_at=None,
        finished_at=None,
        last_attempted_at=None,
        args=payload.get("args", []),
        kwargs=payload.get("kwargs", {}),
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def from_payload(task: Any, job_id: int, payload: Any, attempts: int) -> Any:
    """For a job whose row was not read, so its times and earlier errors are unknown."""
    result = just_enqueued(task, job_id, payload if is_task_payload(payload) else {})
    return change(result, enqueued_at=None, worker_ids=[_WORKER_ID] * attempts)


def from_job(task: Any, job: dict[str, Any]) -> Any:
    payload = job["payload"] if is_task_payload(job["payload"]) else {}
    overrides = dict(payload.get("using", {}))
    if "run_after" in overrides:
        overrides["run_after"] = datetime.fromisoformat(overrides["run_after"])
    task = task.using(**overrides) if overrides else task
    result: Any = base.TaskResult(
        task=task,
        id=str(job["id"]),
        status=_STATUSES[job["status"]],
        enqueued_at=_to_time(job["created_at"]),
        started_at=_to_time(job["started_at"]),
        finished_at=_to_time(job["finished_at"]),
        last_attempted_at=_to_time(job["started_at"]),
        args=payload.get("args", []),
        kwargs=payload.get("kwargs", {}),
        backend=task.backend,
        errors=[
            base.TaskError(exception_class_path=_class_path(each), traceback=each["traceback"])
            for each in job["failures"]
        ],
        worker_ids=[_WORKER_ID] * job["attempts"],
    )
    return change(result, _return_value=job["result"])


def change(result: Any, **values: Any) -> Any:
    """In place, as Django's own backends do, although a result is frozen."""
    for name, value in values.items():
        object.__setattr__(result, name, value)
    return result


def _to_time(text: str | None) -> datetime | None:
    time = None if text is None else datetime.fromisoformat(text)
    return time if time is None or settings.USE_TZ else timezone.make_naive(time)


def _class_path(failure: dict[str, str]) -> str:
    """A failure stores the class's bare name, and its traceback spells out the rest."""
    name = failure["error_type"]
    line = rf"^(?:  \| )?([\w.<>]+)\.{re.escape(name)}(?::|$)"
    if modules := re.findall(line, failure["traceback"], re.MULTILINE):
        return f"{modules[-1]}.{name}"
    return f"{errors.__name__ if hasattr(errors, name) else 'builtins'}.{name}"
