"""Django's `task_finished`, sent once when a task has completed or is buried.

An attempt that returns or raises sends it itself. One that times out or crashes cannot, so then
the task's burial hook does. drain() has no such hooks, and there a timed-out attempt sends it.
"""

import dataclasses
import time
import traceback
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec
from asgiref.sync import sync_to_async
from django.utils import timezone

from queuety_pg.contrib.django import results
from queuety_pg.contrib.django.backend import QueuetyBackend
from queuety_pg.contrib.django.framework import base, signals
from queuety_pg.database import queries
from queuety_pg.running.attempt import running_attempt
from queuety_pg.running.handler import Handler, qualified_name
from queuety_pg.values.errors import JobTimeout, WorkerLost
from queuety_pg.values.outcomes import Bury, Snooze

# By name, since that is what the database keeps of an error.
_LEFT_TO_THE_HOOK = {cls.__name__: cls for cls in (JobTimeout, WorkerLost)}


class Ending:
    def __init__(self, task: Any) -> None:
        self._task = task
        self._attempt = running_attempt.get()
        self.result: Any = None  # the task's own code sets it, if middleware lets that start

    def is_final(self, error: BaseException | None) -> bool:
        attempt = self._attempt
        if attempt.is_committed:
            return True
        if attempt.stop_reason is not None or time.monotonic() > attempt.deadline:
            return attempt.slot is None and attempt.is_last  # only a worker gives it a slot
        if attempt.is_suspended_by(error) or (attempt.steps and attempt.steps.is_lost):
            return False
        if error is None:
            return True
        if isinstance(error, Snooze) or type(error).__name__ in _LEFT_TO_THE_HOOK:
            return False
        return attempt.is_buried_by(error)

    def announce(self, value: object, error: BaseException | None) -> None:
        attempt = self._attempt
        result = self.result or results.from_payload(
            self._task, attempt.id, msgspec.json.decode(attempt.payload), attempt.number
        )
        if attempt.slot is None and time.monotonic() > attempt.deadline:
            error = attempt.timed_out()
        if error is None or attempt.is_committed:
            _send(results.change(result, _return_value=value), base.TaskResultStatus.SUCCESSFUL)
        else:
            _add_error(result, error)
            _send(result, base.TaskResultStatus.FAILED)


current_ending: ContextVar[Ending] = ContextVar("queuety_task_ending")


def with_ending(task: Any, handler: Handler) -> Handler:
    """Outside all middleware, since that can change how the attempt ends."""
    layer = partial(_around_coroutine if handler.fits_on_loop() else _around_thread, task)
    return dataclasses.replace(handler, layers=(layer, *handler.layers))


def _around_thread(task: Any, job: Any, next: Callable[[Any], Any]) -> Any:
    current_ending.set(ending := Ending(task))
    try:
        value = next(job)
    except BaseException as error:
        if ending.is_final(error):
            ending.announce(None, error)
        raise
    if ending.is_final(None):
        ending.announce(value, None)
    return value


async def _around_coroutine(task: Any, job: Any, next: Callable[[Any], Awaitable[Any]]) -> Any:
    current_ending.set(ending := Ending(task))
    # Receivers may use the ORM, which refuses to run on an event loop.
    announce = sync_to_async(ending.announce)
    try:
        value = await next(job)
    except BaseException as error:
        if ending.is_final(error):
            await announce(None, error)
        raise
    if ending.is_final(None):
        await announce(value, None)
    return value


def burial_hook(task: Any) -> Handler:
    return Handler(f"failed:{task.module_path}", partial(_announce_burial, task))


def _announce_burial(task: Any, burial: dict[str, Any]) -> None:
    attempt = running_attempt.get()
    # Anyone who can dispatch can name this handler, directly or as another job's `catch`.
    if attempt.option("hook_for") is None or burial["handler"] != task.module_path:
        raise Bury(f"only the burial of a job of {task.module_path} starts this hook")
    type_name, _, message = burial["error"].partition(": ")
    if type_name not in _LEFT_TO_THE_HOOK:
        return
    error = _LEFT_TO_THE_HOOK[type_name](message)
    if job := attempt.host.connector.run(queries.inspect(burial["job_id"])):
        result = results.from_job(task, job)
    else:  # it has been purged since
        result = results.from_payload(task, burial["job_id"], burial["payload"], attempts=1)
        _add_error(result, error)
    try:
        raise error
    except (JobTimeout, WorkerLost):  # Django's own receiver logs the exception being handled
        _send(result, base.TaskResultStatus.FAILED)


def _add_error(result: Any, error: BaseException) -> None:
    text = "".join(traceback.format_exception(error))
    path = qualified_name(type(error))
    result.errors.append(base.TaskError(exception_class_path=path, traceback=text))


def _send(result: Any, status: object) -> None:
    results.change(result, status=status, finished_at=timezone.now())
    # The work is done, and a receiver's fault must not have it done again.
    signals.task_finished.send_robust(QueuetyBackend, task_result=result)
