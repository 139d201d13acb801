"""Whether a handler's other tasks and threads may yet get to a step.

A wait must not unwind the handler while they may, or they would stand still until it ends.
asyncio does not tell what a task is waiting for, so this reads its private attributes. A task that
it cannot see through counts as busy, which only delays the suspension.
"""

import asyncio
import concurrent.futures.thread
import inspect
import sys
import threading
from collections.abc import Iterable, Set
from types import FrameType
from typing import Any

from queuety_pg.running.attempt import Attempt, Branch

# A thread that stands in one of these waits for other threads, or for work from its pool.
_IDLE_FILES = (threading.__file__, concurrent.futures.thread.__file__)


def running_task() -> asyncio.Task[Any] | None:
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


def roots_for(attempt: Attempt, branch: Branch) -> Set[Branch]:
    """Where to look for the branches that have yet to call a step."""
    main = attempt.host.main_branch(attempt)
    if isinstance(branch, asyncio.Task) and main is threading.current_thread():
        return asyncio.all_tasks()  # the handler runs an event loop of its own
    return {main}


def busy_among(branches: Iterable[Branch], parked: Set[Branch]) -> list[Branch]:
    """Follows each task to those that it awaits. The parked branches have stopped at a wait."""
    left, seen, busy = list(branches), set(parked), []
    while left:
        if (branch := left.pop()) in seen:
            continue
        seen.add(branch)
        if isinstance(branch, threading.Thread):
            frame = sys._current_frames().get(branch.ident or 0)  # noqa: SLF001
            is_busy = branch.is_alive() and frame and frame.f_code.co_filename not in _IDLE_FILES
        else:
            awaited = [] if branch.done() else _unfinished(_awaited_by(branch))
            left += (tasks := [each for each in awaited if isinstance(each, asyncio.Task)])
            is_busy = not branch.done() and (not tasks or len(tasks) < len(awaited))
        if is_busy:
            busy.append(branch)
    return busy


def _unfinished(futures: Iterable[Any]) -> list[asyncio.Future[Any]]:
    """With those that a gather() holds in the place of its own."""
    unfinished = []
    for future in futures:
        if children := getattr(future, "_children", None):
            unfinished += _unfinished(children)
        elif asyncio.isfuture(future) and not future.done():
            unfinished.append(future)
    return unfinished


def _awaited_by(task: asyncio.Task[Any]) -> list[Any]:
    waiter = getattr(task, "_fut_waiter", None)
    if waiter is None or waiter.done():  # it is about to go on
        return []
    coroutine: Any = task.get_coro()
    while hasattr(getattr(coroutine, "cr_await", None), "cr_frame"):
        coroutine = coroutine.cr_await
    frame = getattr(coroutine, "cr_frame", None)
    if frame is None or not frame.f_globals.get("__name__", "").startswith("asyncio."):
        return [waiter]
    variables = frame.f_locals
    if isinstance(group := variables.get("self"), asyncio.TaskGroup):
        return list(getattr(group, "_tasks", ()))
    if frame.f_code.co_name == "_wait":  # of wait()
        return list(variables.get("fs", ()))
    if frame.f_code.co_name == "wait_for":
        return [variables.get("fut", waiter)]
    return [waiter]
