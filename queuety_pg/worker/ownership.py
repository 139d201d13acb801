"""What an attempt has started outside its own code: programs, calls on pools, and tasks."""

import asyncio
import os
import threading
from collections.abc import Collection
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

from queuety_pg.logs import Labels
from queuety_pg.running.attempt import Attempt, running_attempt
from queuety_pg.worker import programs

_THREAD_ATTRIBUTE = "_queuety_owner"


class Owner:
    """Most attempts start nothing, so one gets its owner only when somebody asks for that."""

    number = programs.UNKNOWN  # in its programs' marks, from when it starts the first
    has_ended = False
    slot: Any = None  # of its attempt, which it does not keep alive
    handler_tasks: Collection[asyncio.Task[Any]] = ()  # those that run the handler itself
    # These two hold only what has not finished.
    calls: Collection[Future[Any]] = ()
    tasks: Collection[asyncio.Task[Any]] = ()

    def adopt(self, work: Future[Any] | asyncio.Task[Any]) -> None:
        kind = "calls" if isinstance(work, Future) else "tasks"
        unfinished = vars(self).setdefault(kind, set())  # in one step, as threads may race here
        unfinished.add(work)
        work.add_done_callback(unfinished.discard)

    def owns_running_task(self) -> bool:
        """A library's background task has the attempt's context too, if it began there."""
        try:
            task = asyncio.current_task()
        except RuntimeError:  # this thread has no loop running
            return False
        return task in self.handler_tasks or task in self.tasks

    def kill_programs(self) -> bool:
        """Returns whether any still ran."""
        return bool(self.number) and programs.kill_programs_of(os.getpid(), self.number)


PROCESS = Owner()  # of pools, which serve later jobs too
PROCESS.number = programs.SHARED

owner_variable: ContextVar[Owner] = ContextVar("queuety_owner")  # outweighs the running attempt


def owner_of(attempt: Attempt) -> Owner:
    """For an attempt that a slot has started."""
    fresh = Owner()
    fresh.slot, fresh.handler_tasks = attempt.slot, attempt.slot.tasks
    if attempt.owner is None:  # no call comes between these two lines, so no other thread does
        attempt.owner = fresh
    owner: Owner = attempt.owner
    if attempt.slot.attempt is not attempt:  # the slot may have left before there was an owner
        owner.has_ended = True
    return owner


def current_owner() -> Owner | None:
    """A thread or a task that outlives its attempt may be working for any job, so it has none."""
    attempt = running_attempt.get(None)
    while attempt is not None and attempt.slot is None:
        attempt = attempt.caller
    owner: Owner | None = (
        owner_variable.get(None)
        or (attempt and owner_of(attempt))
        or getattr(threading.current_thread(), _THREAD_ATTRIBUTE, None)
    )
    return None if owner is None or owner.has_ended else owner


def labels_of_owner() -> Labels | None:
    """For a thread, or a call on a pool, that a job has started without its context."""
    owner = current_owner()
    attempt: Attempt | None = owner.slot.attempt if owner and owner.slot else None
    return attempt.labels() if attempt and attempt.owner is owner else None


def pass_owner_to(thread: threading.Thread) -> None:
    if owner := current_owner():
        setattr(thread, _THREAD_ATTRIBUTE, owner)
