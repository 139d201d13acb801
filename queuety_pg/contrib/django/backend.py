"""The backend for Django's tasks framework."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from queuety_pg.contrib.django import results
from queuety_pg.contrib.django.framework import (
    BaseTaskBackend,
    TaskResultDoesNotExist,
    normalize_json,
    signals,
)
from queuety_pg.contrib.django.queue import app
from queuety_pg.contrib.django.tasks_index import find_task
from queuety_pg.database import queries
from queuety_pg.values.checks import refuse_unknown
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.options import SETTING_NAMES, encode_options
from queuety_pg.values.records import Priority

_OPTIONS = [name for name in SETTING_NAMES if name not in ("queue", "priority")]  # each task's own


def to_priority(priority: int) -> Priority:
    """Django's run from -100 to 100, and its default of 0 must leave room on both sides."""
    if priority <= 0:
        return Priority.LOW if priority < 0 else Priority.NORMAL
    return Priority.HIGH if priority < 50 else Priority.URGENT


class QueuetyBackend(BaseTaskBackend):
    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            for name in self.options:
                if name not in _OPTIONS:
                    refuse_unknown("option", name, _OPTIONS)
            encode_options(self.options)
        except InvalidInput as error:
            raise ImproperlyConfigured(f"TASKS[{alias!r}]['OPTIONS']: {error}") from None

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        run_at = task.run_after
        if run_at is not None and timezone.is_naive(run_at):  # allowed where USE_TZ is off
            run_at = timezone.make_aware(run_at)
        payload = {
            "args": normalize_json(args),
            "kwargs": normalize_json(kwargs),
            "using": results.overrides_of(task),
        }
        job_id = app.dispatch(
            task.module_path,
            {key: value for key, value in payload.items() if value},
            queue=task.queue_name,
            priority=to_priority(task.priority),
            run_at=run_at,
            **self.options,
        )
        result = results.just_enqueued(task, job_id, payload)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        text = str(result_id)
        is_id = text.isascii() and text.isdigit() and len(text) <= 18
        job = app.internals.connector.run(queries.inspect(int(text))) if is_id else None
        if job is None or (task := find_task(job["handler"])) is None:
            raise TaskResultDoesNotExist(result_id)
        return results.from_job(task, job)
