"""The app's start-up and shutdown hooks. Async ones share the loop of its async handlers."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from queuety_pg.logs import logger
from queuety_pg.running.handler import is_async

Hook = Callable[[], Any]
OnThread = Callable[[Hook], Awaitable[Any]]


async def start_up(hooks: Iterable[Hook], on_thread: OnThread = asyncio.to_thread) -> None:
    for hook in hooks:
        # On the loop, a sync hook would stall an embedding server, and could not use Django's ORM.
        result = hook() if is_async(hook) else await on_thread(hook)
        if inspect.isawaitable(result):
            await result


async def shut_down(hooks: list[Hook], on_thread: OnThread = asyncio.to_thread) -> None:
    """Last registered first. One that fails does not keep the others from running."""
    for hook in reversed(hooks):
        try:
            await start_up([hook], on_thread)
        except Exception:
            logger.exception("a shutdown hook failed")
