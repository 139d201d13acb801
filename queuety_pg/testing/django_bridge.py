"""The bridge for drain() in a Django project."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

from asgiref.sync import async_to_sync, sync_to_async

from queuety_pg.running.bridge import Bridge


class DjangoBridge(Bridge):
    """Goes through asgiref, which brings the async ORM's queries back to the test's thread, and so
    into its transaction."""

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        async def wait() -> Any:
            self.tasks.append(task := cast(asyncio.Task[Any], asyncio.current_task()))
            if self.is_stopped():
                task.cancel()
            try:
                return await awaitable
            finally:
                self.tasks.remove(task)

        return async_to_sync(wait)()

    async def on_thread(self, function: Callable[[], Any]) -> Any:
        return await sync_to_async(function)()
