"""Treats Django's connections around a job as Django treats them around a request."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import close_old_connections, connections, reset_queries

from queuety_pg.running.handler import Handler, Layer


def with_cleanup(handler: Handler) -> Handler:
    outer: list[Layer] = [] if handler.fits_on_loop() else [_around_thread]
    if handler.is_async:
        outer.append(_around_coroutine)
    return dataclasses.replace(handler, layers=(*outer, *handler.layers))


def _around_thread(job: Any, next: Callable[[Any], Any]) -> Any:
    _tidy()  # a connection may have aged or broken while the thread was idle
    try:
        return next(job)
    finally:
        _tidy()


def _tidy() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:
            # A job was stopped half way into atomic(). Django would never reopen this one.
            connection.close()
            del connections[connection.alias]
    close_old_connections()
    reset_queries()


async def _around_coroutine(job: Any, next: Callable[[Any], Awaitable[Any]]) -> Any:
    # Without a context of its own, every job's ORM calls would queue for one thread and connection.
    async with ThreadSensitiveContext():
        try:
            return await next(job)
        finally:
            await sync_to_async(connections.close_all)()  # the thread ends with the context
