"""Wraps the standard library's ways to start a program, a thread, a task or a call on a pool.

Each wrapper notes who the owner is, and changes nothing else. A job that starts nothing pays
nothing. Audit hooks would not serve, since they are not told when the start is over.
"""

import _posixsubprocess
import asyncio
import functools
import inspect
import itertools
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.forkserver import ForkServer
from multiprocessing.pool import Pool
from multiprocessing.process import BaseProcess
from typing import Any

from queuety_pg.logs import label_records_from
from queuety_pg.running.forks import ForkBarrier
from queuety_pg.worker import programs
from queuety_pg.worker.ownership import (
    PROCESS,
    Owner,
    current_owner,
    labels_of_owner,
    owner_variable,
    pass_owner_to,
)

Function = Callable[..., Any]

_numbers = itertools.count()
_marking = threading.RLock()  # the mark is the whole process's, for as long as a start takes
_tracked_pid = 0


def track_what_jobs_start() -> None:
    global _tracked_pid
    label_records_from(labels_of_owner)
    was_installed, _tracked_pid = bool(_tracked_pid), os.getpid()
    if was_installed:
        return
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit_to_threads)
    _wrap(ProcessPoolExecutor, "submit", _submit)
    _wrap(asyncio, "gather", _gather)
    _wrap(asyncio, "as_completed", _as_completed)
    if not programs.can_mark():
        return
    _wrap(subprocess, "_fork_exec", _start_program)
    _wrap(_posixsubprocess, "fork_exec", _start_program)  # for multiprocessing
    for name in ("fork", "posix_spawn", "posix_spawnp"):
        _wrap(os, name, _start_program)
    _wrap(os, "system", _system)
    _wrap(BaseProcess, "start", _start_process)
    _wrap(Pool, "__init__", _as_process)
    _wrap(ForkServer, "ensure_running", _as_process)


@functools.cache
def track_anyio() -> None:
    """Starlette and FastAPI run sync code on its threads. Call this once the app is imported."""
    if module := sys.modules.get("anyio.to_thread"):
        _wrap(module, "run_sync", _run_on_anyio_thread)


def mark_unowned_as(owner: int) -> None:
    """For the programs that no attempt starts, and those that C code starts behind our back."""
    if programs.can_mark():
        with _marking:
            programs.set_mark(programs.mark_for(owner))


def _wrap(place: object, name: str, wrapper: Function) -> None:
    original = getattr(place, name)

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        if os.getpid() != _tracked_pid:  # all that a forked child starts has the child's mark
            return original(*arguments, **keywords)
        return wrapper(original, *arguments, **keywords)

    setattr(place, name, wrapped)


def _current_mark() -> int | None:
    if (owner := current_owner()) is None:
        return None
    with _marking:
        if owner.number == programs.UNKNOWN:
            owner.number = programs.ATTEMPTS[next(_numbers) % len(programs.ATTEMPTS)]
    return programs.mark_for(owner.number)


def _start_program(start: Function, /, *arguments: Any, **keywords: Any) -> Any:
    with _marking:
        if (mark := _current_mark()) is None:
            return start(*arguments, **keywords)
        usual = programs.get_mark()
        try:
            programs.set_mark(mark)
            return start(*arguments, **keywords)
        finally:
            if os.getpid() == _tracked_pid:
                programs.set_mark(usual)


def _system(system: Function, /, command: Any) -> Any:
    """It returns only when the command has ended, so the shell has to mark itself."""
    if mark := _current_mark():
        command = b"ulimit -S -m %d; %b" % (mark // 1024, os.fsencode(command))
    return system(command)


def _start_process(start: Function, process: BaseProcess) -> None:
    """Marks it afterwards too, since a fork server may have started it in our place."""
    start(process)
    if (mark := _current_mark()) and process.pid:
        with suppress(OSError):  # it has ended, or has become another user
            programs.set_mark(mark, process.pid)


def _start_thread(start: Function, thread: threading.Thread) -> None:
    pass_owner_to(thread)
    start(thread)


def _as_own_tasks(awaitables: Iterable[Any]) -> list[Any]:
    """Makes tasks of the coroutines, as the caller is about to, so that the attempt owns them."""
    awaitables, tasks = list(awaitables), {}
    if (owner := current_owner()) and owner.owns_running_task():
        for coroutine in dict.fromkeys(filter(asyncio.iscoroutine, awaitables)):
            tasks[coroutine] = task = asyncio.ensure_future(coroutine)
            owner.adopt(task)
    return [tasks.get(awaitable, awaitable) for awaitable in awaitables]


def _gather(gather: Function, /, *awaitables: Any, **keywords: Any) -> Any:
    """When one of them fails, `gather` leaves the others running."""
    return gather(*_as_own_tasks(awaitables), **keywords)


def _as_completed(as_completed: Function, /, fs: Any, **keywords: Any) -> Any:
    """It leaves them all running, even if its caller is cancelled."""
    return as_completed(fs if inspect.isawaitable(fs) else _as_own_tasks(fs), **keywords)


async def _run_on_anyio_thread(
    run_sync: Function, /, func: Function, *arguments: Any, **keywords: Any
) -> Any:
    """If the task that awaits it is cancelled, the call runs on."""
    call: Future[None] = Future()

    @functools.wraps(func)
    def tracked(*arguments: Any) -> Any:
        if call.set_running_or_notify_cancel():
            try:
                return func(*arguments)
            finally:
                call.set_result(None)

    if owner := current_owner():
        owner.adopt(call)
    try:
        return await run_sync(tracked, *arguments, **keywords)
    finally:
        call.cancel()  # unless it has started


def _submit_to_threads(
    submit: Function, pool: ThreadPoolExecutor, call: Function, /, *arguments: Any, **keywords: Any
) -> Future[Any]:
    owner = current_owner()
    # That subclass pickles its calls, which a closure would prevent.
    if owner is None or type(pool).__name__ == "InterpreterPoolExecutor":
        return _submit(submit, pool, call, *arguments, **keywords)

    def owned_call() -> Any:
        with _owned_by(owner), ForkBarrier():
            return call(*arguments, **keywords)

    return _submit(submit, pool, owned_call)


def _submit(submit: Function, /, *arguments: Any, **keywords: Any) -> Future[Any]:
    """The call is the attempt's. Any thread or process that the pool starts for it is not."""
    call: Future[Any] = _as_process(submit, *arguments, **keywords)
    if owner := current_owner():
        owner.adopt(call)
    return call


def _as_process(function: Function, /, *arguments: Any, **keywords: Any) -> Any:
    with _owned_by(PROCESS):
        return function(*arguments, **keywords)


@contextmanager
def _owned_by(owner: Owner) -> Iterator[None]:
    token = owner_variable.set(owner)
    try:
        yield
    finally:
        owner_variable.reset(token)
