"""What an attempt has started outside its own code: programs, and calls on pools."""

import os
import threading
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Any

from queuety_pg.worker import programs

_THREAD_ATTRIBUTE = "_queuety_owner"


class Owner:
    """Every attempt gets one, so it has no constructor to run."""

    number = programs.UNKNOWN  # in its programs' marks, from when it starts the first
    has_ended = False
    calls: set[Future[Any]] | None = None  # those that have not finished

    def adopt(self, call: Future[Any]) -> None:
        calls = vars(self).setdefault("calls", set())  # in one step, as threads may race here
        calls.add(call)
        call.add_done_callback(calls.discard)

    def kill_programs(self) -> bool:
        """Returns whether any still ran."""
        return bool(self.number) and programs.kill_programs_of(os.getpid(), self.number)


PROCESS = Owner()  # of pools, which serve later jobs too
PROCESS.number = programs.SHARED

owner_variable: ContextVar[Owner] = ContextVar("queuety_owner")


def current_owner() -> Owner | None:
    """A thread or a task that outlives its attempt may be working for any job, so it has none."""
    thread = threading.current_thread()
    owner: Owner | None = owner_variable.get(None) or getattr(thread, _THREAD_ATTRIBUTE, None)
    return None if owner is None or owner.has_ended else owner


def pass_owner_to(thread: threading.Thread) -> None:
    if owner := current_owner():
        setattr(thread, _THREAD_ATTRIBUTE, owner)
