"""The methods of `current_job()` for steps and waits."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.steps import calling, waits
from queuety_pg.running.transaction import AsyncConnection, Connection
from queuety_pg.values.checks import Duration
from queuety_pg.values.steps import Returning

P = ParamSpec("P")
R = TypeVar("R")


class StepMethods:
    """`name` and `fn` are positional-only, since the function may have keywords of those names."""

    _attempt: Attempt

    def step(self, name: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function and stores its value, unless an earlier attempt has stored one.

        The value is read as the function's return annotation, or else as plain JSON.
        """
        return cast(R, calling.step(self._attempt, "step", name, fn, args, kwargs))

    @overload
    async def astep(
        self, name: str, fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def astep(
        self, name: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def astep(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """As `step`. A sync function runs on a thread."""
        return await calling.astep(self._attempt, "step", name, fn, args, kwargs)

    def transaction_step(
        self,
        name: str,
        fn: Callable[Concatenate[Connection, P], R],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """As `step`, with a psycopg connection as the function's first argument.

        Its writes, dispatches and signals commit with the step, and so happen exactly once.
        """
        return cast(R, calling.step(self._attempt, "transaction", name, fn, args, kwargs))

    async def atransaction_step(
        self,
        name: str,
        fn: Callable[Concatenate[AsyncConnection, P], Awaitable[R]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """As `transaction_step`, with an async function and connection."""
        return cast(R, await calling.astep(self._attempt, "transaction", name, fn, args, kwargs))

    def sleep(self, name: str, duration: Duration) -> None:
        """Suspends the job until so long after the first call. It holds no slot meanwhile."""
        waits.wait(self._attempt, "sleep", name, duration)

    async def asleep(self, name: str, duration: Duration) -> None:
        """The async form of `sleep`."""
        await waits.await_(self._attempt, "sleep", name, duration)

    def receive(
        self, name: str, timeout: Duration | None = None, *, signal: str | None = None
    ) -> Any:
        """The value of the job's next signal of this name, or of the name in `signal`.

        The job is suspended until there is one. After the timeout it raises SignalTimeout.
        """
        return waits.wait(self._attempt, "receive", name, signal, timeout)

    async def areceive(
        self, name: str, timeout: Duration | None = None, *, signal: str | None = None
    ) -> Any:
        """The async form of `receive`."""
        return await waits.await_(self._attempt, "receive", name, signal, timeout)

    @overload
    def run(self, name: str, job: Returning[R], /) -> R: ...
    @overload
    def run(
        self, name: str, jobs: Sequence[Returning[R]] | Iterator[Returning[R]], /
    ) -> list[R]: ...
    @overload
    def run(self, name: str, jobs: list[Any] | Iterator[Any], /) -> list[Any]: ...
    @overload
    def run(self, name: str, job: object, /) -> Any: ...
    def run(self, name: str, jobs: object, /) -> Any:
        """Dispatches a job or a list of jobs once, and suspends this one until all have ended.

        Returns the result, or the results in order. Raises JobFailed if one did not complete.
        """
        return waits.wait(self._attempt, "run", name, jobs)

    @overload
    async def arun(self, name: str, job: Returning[R], /) -> R: ...
    @overload
    async def arun(
        self, name: str, jobs: Sequence[Returning[R]] | Iterator[Returning[R]], /
    ) -> list[R]: ...
    @overload
    async def arun(self, name: str, jobs: list[Any] | Iterator[Any], /) -> list[Any]: ...
    @overload
    async def arun(self, name: str, job: object, /) -> Any: ...
    async def arun(self, name: str, jobs: object, /) -> Any:
        """The async form of `run`."""
        return await waits.await_(self._attempt, "run", name, jobs)
