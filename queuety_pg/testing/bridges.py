"""Ways to run a job's sync parts on one thread, and its async parts on one event loop."""

import asyncio
import contextvars
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class ThreadBridge:
    def __init__(self) -> None:
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def run(self, function: Callable[[], T]) -> T:
        """Calls the function on this thread, with an event loop beside it."""
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever, name="async-jobs", daemon=True)
        thread.start()
        try:
            return function()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

    async def arun(self, function: Callable[[], T]) -> T:
        """Calls the function on a thread beside this event loop."""
        self._loop = asyncio.get_running_loop()
        return await asyncio.to_thread(function)

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        outcome: Future[Any] = Future()

        async def settle() -> None:
            try:
                outcome.set_result(await awaitable)
            except BaseException as error:  # pytest's own would otherwise stop the loop
                outcome.set_exception(error)
            self._errands.put(lambda: None)

        asyncio.run_coroutine_threadsafe(settle(), self._loop)
        while not outcome.done():
            self._errands.get()()
        return outcome.result()

    async def on_thread(self, function: Callable[[], Any]) -> Any:
        outcome: Future[Any] = Future()
        context = contextvars.copy_context()

        def errand() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(context.run(function))
                except BaseException as error:
                    outcome.set_exception(error)

        self._errands.put(errand)
        return await asyncio.wrap_future(outcome)


class AsgirefBridge:
    """Brings the async ORM's queries back to the test's thread, and so into its transaction."""

    def run(self, function: Callable[[], T]) -> T:
        return self.wait_for(self.on_thread(function))  # type: ignore[no-any-return]

    async def arun(self, function: Callable[[], T]) -> T:
        return await self.on_thread(function)  # type: ignore[no-any-return]

    def wait_for(self, awaitable: Awaitable[Any]) -> Any:
        from asgiref.sync import async_to_sync

        async def wait() -> Any:
            return await awaitable

        return async_to_sync(wait)()

    async def on_thread(self, function: Callable[[], Any]) -> Any:
        from asgiref.sync import sync_to_async

        return await sync_to_async(function)()


def choose_bridge() -> ThreadBridge | AsgirefBridge:
    return AsgirefBridge() if "queuety_pg.contrib.django" in sys.modules else ThreadBridge()
