"""One body for a method and its async twin.

The body is a generator that yields what it needs done. `blocking` and `awaitable` each make a
method of it, and differ only in how they do those things.
"""

import asyncio
import functools
import time
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass
from typing import Any, ParamSpec, Protocol, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Step(Protocol):
    def run(self) -> Any: ...
    async def arun(self) -> Any: ...


Steps = Generator[Step, Any, T]


@dataclass
class Pause:
    seconds: float

    def run(self) -> None:
        time.sleep(self.seconds)

    async def arun(self) -> None:
        await asyncio.sleep(self.seconds)


@dataclass
class Blocking:
    """A function that has no async form, and so runs in a thread when it is awaited."""

    function: Callable[[], Any]

    def run(self) -> Any:
        return self.function()

    async def arun(self) -> Any:
        return await asyncio.to_thread(self.function)


def blocking(body: Callable[P, Steps[T]]) -> Callable[P, T]:
    @functools.wraps(body)
    def method(*args: P.args, **kwargs: P.kwargs) -> T:
        steps = body(*args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    outcome = step.run()
                except BaseException as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    return method


def awaitable(body: Callable[P, Steps[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(body)
    async def method(*args: P.args, **kwargs: P.kwargs) -> T:
        steps = body(*args, **kwargs)
        try:
            step = next(steps)
            while True:
                try:
                    outcome = await step.arun()
                except BaseException as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    return method
