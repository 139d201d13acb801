"""Django's tasks, as handlers that a worker can run."""

import inspect
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.utils import timezone

from queuety_pg.contrib.django import results
from queuety_pg.contrib.django.backend import QueuetyBackend, to_priority
from queuety_pg.contrib.django.framework import base, normalize_json, signals
from queuety_pg.contrib.django.tasks_index import loaded_tasks
from queuety_pg.database import queries
from queuety_pg.running.attempt import running_attempt
from queuety_pg.running.handler import Handler, qualified_name
from queuety_pg.values.errors import ClaimLost
from queuety_pg.values.outcomes import Bury, Snooze


def task_handlers() -> Iterator[Handler]:
    for task in loaded_tasks():
        is_async = inspect.iscoroutinefunction(task.func)
        yield Handler(
            name=task.module_path,
            function=partial(_arun if is_async else _run, task),
            is_async=is_async,
            settings={"queue": task.queue_name, "priority": to_priority(task.priority).value},
            module=task.func.__module__,
        )


def _run(task: Any, payload: object) -> Any:
    result = _begin(task, payload)
    try:
        value = normalize_json(_call(result))
    except Exception as error:
        _fail(result, error)
        raise
    return _succeed(result, value)


async def _arun(task: Any, payload: object) -> Any:
    # Receivers of the signals may use the ORM, which refuses to run on an event loop.
    result = await sync_to_async(_begin)(task, payload)
    try:
        value = normalize_json(await _call(result))
    except Exception as error:
        await sync_to_async(_fail)(result, error)
        raise
    return await sync_to_async(_succeed)(result, value)


def _begin(task: Any, payload: object) -> Any:
    if not (
        isinstance(payload, dict)
        and payload.keys() <= {"args", "kwargs", "using"}
        and isinstance(payload.get("args", []), list)
        and isinstance(payload.get("kwargs", {}), dict)
    ):
        raise Bury('the payload of a Django task must be {"args": [...], "kwargs": {...}}')
    attempt = running_attempt.get()
    if (job := attempt.host.connector.run(queries.inspect(attempt.id))) is None:
        raise ClaimLost(f"job {attempt.id} no longer exists")
    result = results.from_job(task, job)
    signals.task_started.send(QueuetyBackend, task_result=result)
    return result


def _call(result: Any) -> Any:
    if result.task.takes_context:
        return result.task.func(base.TaskContext(task_result=result), *result.args, **result.kwargs)
    return result.task.func(*result.args, **result.kwargs)


def _succeed(result: Any, value: object) -> object:
    _finish(results.change(result, _return_value=value), base.TaskResultStatus.SUCCESSFUL)
    return value


def _fail(result: Any, error: Exception) -> None:
    if isinstance(error, Snooze) or not running_attempt.get().is_buried_by(error):
        return
    text = "".join(traceback.format_exception(error))
    result.errors.append(
        base.TaskError(exception_class_path=qualified_name(type(error)), traceback=text)
    )
    _finish(result, base.TaskResultStatus.FAILED)


def _finish(result: Any, status: object) -> None:
    results.change(result, status=status, finished_at=timezone.now())
    # The work is done, and a receiver's fault must not have it done again.
    signals.task_finished.send_robust(QueuetyBackend, task_result=result)
