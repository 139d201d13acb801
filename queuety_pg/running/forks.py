"""Ends a process that a handler forked, when it comes back out of the handler.

It is a copy of the worker, and would otherwise go on to run the worker's other jobs again.
"""

import dataclasses
import os
import sys
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from queuety_pg.running.handler import Handler

depth = 0  # how many forks led to this process; unlike its pid, this takes no system call


def _count_fork() -> None:
    global depth
    depth += 1


if hasattr(os, "register_at_fork"):  # Windows can dispatch, and has no fork
    os.register_at_fork(after_in_child=_count_fork)


class ForkBarrier:
    """A block that only the process which entered it can leave."""

    def __enter__(self) -> None:
        self._depth = depth

    def __exit__(self, kind: object, error: BaseException | None, stack: object) -> None:
        if depth != self._depth:
            exit_child(error)


def with_barrier_inside_middleware(handler: Handler) -> Handler:
    """On its way out through middleware, a child would release the locks of its parent's job."""
    function = handler.function

    def call(argument: Any) -> Any:
        with ForkBarrier():
            return function(argument)

    async def acall(argument: Any) -> Any:
        with ForkBarrier():
            return await function(argument)

    if not (handler.layers or handler.own_middleware):
        return handler
    return dataclasses.replace(handler, function=acall if handler.is_async else call)


def exit_child(error: BaseException | None) -> NoReturn:
    """With the status and the message of a program that ended so."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if isinstance(code, BaseException):
            traceback.print_exception(code)
        elif not isinstance(code, int | None):
            print(code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit((code or 0) & 0xFF if isinstance(code, int | None) else 1)
