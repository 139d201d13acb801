"""The app's start-up and shutdown hooks, run on the loop that its async handlers use."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from queuety_pg.logs import logger


async def start_up(hooks: Iterable[Callable[[], Any]]) -> None:
    for hook in hooks:
        if inspect.isawaitable(result := hook()):
            await result


async def shut_down(hooks: list[Callable[[], Any]]) -> None:
    """Last registered first. One that fails does not keep the others from running."""
    for hook in reversed(hooks):
        try:
            await start_up([hook])
        except Exception:
            logger.exception("a shutdown hook failed")
