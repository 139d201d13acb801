"""Django's tasks, as handlers that a worker can run."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from queuety_pg.contrib.django import results
from queuety_pg.contrib.django.backend import QueuetyBackend, to_priority
from queuety_pg.contrib.django.endings import burial_hook, current_ending, with_ending
from queuety_pg.contrib.django.framework import base, normalize_json, signals
from queuety_pg.contrib.django.queue import TaskHandlers
from queuety_pg.contrib.django.tasks_index import loaded_tasks
from queuety_pg.database import queries
from queuety_pg.running.attempt import running_attempt
from queuety_pg.running.handler import Handler
from queuety_pg.values.errors import ClaimLost
from queuety_pg.values.outcomes import Bury


def task_handlers() -> Iterator[TaskHandlers]:
    for task in loaded_tasks():
        is_async = inspect.iscoroutinefunction(task.func)
        handler = Handler(
            name=task.module_path,
            function=partial(_arun if is_async else _run, task),
            is_async=is_async,
            settings={"queue": task.queue_name, "priority": to_priority(task.priority).value},
            module=task.func.__module__,
        )
        yield TaskHandlers(handler, partial(with_ending, task), burial_hook(task))


def _run(task: Any, payload: object) -> Any:
    return normalize_json(_call(_begin(task, payload)))


async def _arun(task: Any, payload: object) -> Any:
    # Receivers of the signal may use the ORM, which refuses to run on an event loop.
    return normalize_json(await _call(await sync_to_async(_begin)(task, payload)))


def _begin(task: Any, payload: object) -> Any:
    if not results.is_task_payload(payload):
        raise Bury('the payload of a Django task must be {"args": [...], "kwargs": {...}}')
    attempt = running_attempt.get()
    if (job := attempt.host.connector.run(queries.inspect(attempt.id))) is None:
        raise ClaimLost(f"job {attempt.id} no longer exists")
    result = current_ending.get().result = results.from_job(task, job)
    signals.task_started.send(QueuetyBackend, task_result=result)
    return result


def _call(result: Any) -> Any:
    if result.task.takes_context:
        return result.task.func(base.TaskContext(task_result=result), *result.args, **result.kwargs)
    return result.task.func(*result.args, **result.kwargs)
