"""One thread that does all the work on a test's connection, in the order in which it is asked.

A timeout can raise an exception in a handler between any two bytecodes. A worker then throws the
connection away, but a test needs its own back. So handlers only wait for this thread, and do so on
the interpreter's own locks: an exception can leave those of `concurrent.futures` held.
"""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

from queuety_pg.values.errors import QueuetyError

T = TypeVar("T")

_PAUSE = 0.05  # a thread that waits for a lock notices no interruption


class Errand(Generic[T]):
    _value: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._error: BaseException | None = None
        self._bell = threading.Lock()
        self._bell.acquire()
        self.has_started = self.is_done = False

    def run(self) -> None:
        self.has_started = True
        try:
            self._value = self._function()
        except BaseException as error:
            self._error = error
        self.is_done = True
        self._bell.release()

    def wait_briefly(self) -> bool:
        if not self.is_done:
            self._bell.acquire(timeout=_PAUSE)
        return self.is_done

    def result(self) -> T:
        while not self.wait_briefly():
            pass
        if self._error is not None:
            raise self._error
        return self._value

    async def aresult(self) -> T:
        return await asyncio.to_thread(self.result)


class ErrandThread:
    def __init__(self) -> None:
        self._errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._closing = threading.Lock()
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="drain-connection", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while (run := self._errands.get()) is not None:
            run()

    def submit(self, function: Callable[[], T]) -> Errand[T]:
        errand = Errand(function)
        with self._closing:
            if self._is_closed:
                raise QueuetyError(
                    "drain() or rolled_back() has ended, and has left its connection"
                )
            self._errands.put(errand.run)
        return errand

    def close(self) -> None:
        with self._closing:
            self._is_closed = True
            self._errands.put(None)
        self._thread.join()
