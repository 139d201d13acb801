"""Whether a handler's other tasks and threads may yet get to a step.

asyncio does not tell what a task is waiting for, so this reads its private attributes. A task that
it cannot see through counts as busy, which only causes a delay.
"""

import asyncio
import concurrent.futures.thread
import inspect
import sys
import threading
from collections.abc import Iterable, Iterator, Set
from types import FrameType
from typing import Any

from queuety_pg.running.attempt import Attempt, Branch

Task = asyncio.Task[Any]

# A thread that stands in one of these waits for other threads, or for work from its pool.
_IDLE_FILES = (threading.__file__, concurrent.futures.thread.__file__)


def running_task() -> Task | None:
    try:
        return asyncio.current_task()
    except RuntimeError:  # this thread has no loop running
        return None


def outermost_call() -> FrameType | None:
    """What this thread was given to run. Unlike the thread, it differs for each call on a pool."""
    frame, outermost = inspect.currentframe(), None
    while frame is not None:
        if frame.f_code.co_filename not in _IDLE_FILES:
            outermost = frame
        frame = frame.f_back
    return outermost


def roots_of(attempt: Attempt) -> Set[Branch]:
    """Where to look for the attempt's branches."""
    main = attempt.host.main_branch(attempt)
    has_own_loop = main is threading.current_thread() and running_task()
    return {*attempt.steps.branches, *(asyncio.all_tasks() if has_own_loop else [main])}


def survey(roots: Iterable[Branch], stopped: Set[Branch]) -> dict[Branch, bool]:
    """Follows each task to those that it awaits, and tells of each branch whether it is busy."""
    left, is_busy = list(roots), dict.fromkeys(stopped, False)
    while left:
        if (branch := left.pop()) in is_busy:
            continue
        if isinstance(branch, threading.Thread):
            frame = sys._current_frames().get(branch.ident or 0) if branch.is_alive() else None  # noqa: SLF001
            is_busy[branch] = frame is not None and frame.f_code.co_filename not in _IDLE_FILES
        elif not branch.done():
            awaited = _unfinished(_awaited_by(branch, stopped))
            left += (tasks := [each for each in awaited if isinstance(each, asyncio.Task)])
            is_busy[branch] = not tasks or len(tasks) < len(awaited)
    return is_busy


def cancel_with_awaiters(tasks: set[Task]) -> None:
    """A task that awaits one of them must not go on, as it would take that one for done."""
    others = {task: _unfinished(_awaited_by(task, set())) for task in asyncio.all_tasks() - tasks}
    while tasks:
        for task in tasks:
            if not task.cancelling():  # a second time would cut its clean-up short
                task.cancel()
        tasks = {task for task, awaited in others.items() if not tasks.isdisjoint(awaited)}
        others = {task: awaited for task, awaited in others.items() if task not in tasks}


def _unfinished(futures: Iterable[Any]) -> list[asyncio.Future[Any]]:
    """With those that a gather() holds in the place of its own."""
    unfinished = []
    for future in futures:
        if children := getattr(future, "_children", None):
            unfinished += _unfinished(children)
        elif asyncio.isfuture(future) and not future.done():
            unfinished.append(future)
    return unfinished


def _frames(branch: Branch) -> Iterator[FrameType]:
    coroutine: Any = branch.get_coro() if isinstance(branch, asyncio.Task) else None
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _awaited_by(task: Task, stopped: Set[Branch]) -> Iterable[Any]:
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or waiter.done():  # it is about to go on
        return []
    for frame in _frames(task):
        if not frame.f_globals.get("__name__", "").startswith("asyncio."):
            continue
        name, variables = frame.f_code.co_name, frame.f_locals
        owner = variables.get("self")
        if isinstance(owner, asyncio.TaskGroup):
            return list(getattr(owner, "_tasks", ()))
        if isinstance(owner, asyncio.Semaphore | asyncio.Lock):  # a branch that has it may hold it
            return next(([each] for each in stopped if _has_variable(each, owner)), [waiter])
        if name == "_wait":  # of wait()
            return list(variables.get("fs", ()))
        if name == "wait_for" and asyncio.isfuture(variables.get("fut")):
            return [variables["fut"]]
        if name == "_wait_for_one":  # of as_completed(), which has an object from Python 3.13
            return list(getattr(owner, "_todo", ())) or _feeding(variables.get("done"), task)
    return [waiter]


def _has_variable(branch: Branch, value: object) -> bool:
    return any(each is value for frame in _frames(branch) for each in frame.f_locals.values())


def _feeding(queue: object, consumer: Task) -> list[Task]:
    """The tasks that as_completed() will put in this queue."""
    return [
        task
        for task in asyncio.all_tasks(consumer.get_loop())
        for callback, _ in getattr(task, "_callbacks", None) or ()
        if getattr(callback, "__qualname__", "").startswith("as_completed.")
        and any(cell.cell_contents is queue for cell in callback.__closure__)
    ]
