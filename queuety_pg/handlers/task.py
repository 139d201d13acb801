"""Tasks: a typed function as a handler, whose arguments are the payload."""

import functools
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NoReturn, ParamSpec, TypeVar, overload

import msgspec

from queuety_pg.dispatching.builders import PendingJob
from queuety_pg.dispatching.default_app import App
from queuety_pg.dispatching.items import SUPPLIED_KEYS, NamedTask
from queuety_pg.dispatching.waiting import Waiter
from queuety_pg.handlers.task_signature import TaskSignature
from queuety_pg.values.checks import Duration
from queuety_pg.values.errors import InvalidInput

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

# What Celery's, RQ's and Dramatiq's users will try first.
_FOREIGN_METHODS = {
    **dict.fromkeys(("delay", "enqueue", "send"), "dispatch(...)"),
    **dict.fromkeys(("apply_async", "send_with_options"), "prepare(...).delay(60).dispatch()"),
    **dict.fromkeys(("s", "si", "message"), "prepare(...)"),
    "apply": "dispatch_sync(...)",
    "retry": "`raise Retry(delay=seconds)`",
    "request": "current_job()",
}


@dataclass(frozen=True)
class _TaskCall:
    """A task with its arguments. It is dispatched as a job class's instance is."""

    name: str
    payload: msgspec.Raw

    def __queuety_job__(self) -> tuple[str, msgspec.Raw]:
        return self.name, self.payload


class Task(NamedTask, Generic[P, R]):
    """What `@app.task` makes of a function. Calling it calls the function, here and now."""

    __name__: str
    __qualname__: str

    def __init__(self, app: App, function: Callable[P, R], signature: TaskSignature) -> None:
        functools.update_wrapper(self, function)
        self.name = signature.task_name
        self.function = function
        self.signature = signature
        self._app = app

    def __repr__(self) -> str:
        return f"<Task {self.name!r}>"

    def __reduce__(self) -> str:
        return self.__qualname__  # pickled and copied by name, as a function is

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    if not TYPE_CHECKING:  # or a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            hint = f"; use {_FOREIGN_METHODS[name]}" if name in _FOREIGN_METHODS else ""
            raise AttributeError(f"a task has no attribute {name!r}{hint}", name=name, obj=self)

    def __queuety_job__(self) -> tuple[str, msgspec.Raw]:
        """Where a job is expected, a task stands for a call without arguments."""
        return self.name, self.signature.encode((), {})

    def name_as(self, option: str) -> str:
        if missing := self.signature.required.difference(keys := SUPPLIED_KEYS[option]):
            raise InvalidInput(
                f"{self.name} needs the argument {min(missing)!r}, and would be given only"
                f" {', '.join(keys)}"
            )
        return self.name

    def _with(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _TaskCall:
        return _TaskCall(self.name, self.signature.encode(args, kwargs))

    # These take the function's arguments and nothing else, so that type checkers can check them.

    @overload
    def prepare(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> PendingJob[T]: ...
    @overload
    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> PendingJob[R]: ...
    def prepare(self, /, *args: Any, **kwargs: Any) -> PendingJob[Any]:
        """A job to set options on, and then dispatch."""
        return self._app.prepare(self._with(args, kwargs))

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        """Inserts a job and returns its id."""
        return self._app.dispatch(self._with(args, kwargs))

    async def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int:
        return await self._app.adispatch(self._with(args, kwargs))

    def dispatch_if(self, condition: object, /, *args: P.args, **kwargs: P.kwargs) -> int | None:
        return self.dispatch(*args, **kwargs) if condition else None

    async def adispatch_if(
        self, condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return await self.adispatch(*args, **kwargs) if condition else None

    def dispatch_unless(
        self, condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return self.dispatch_if(not condition, *args, **kwargs)

    async def adispatch_unless(
        self, condition: object, /, *args: P.args, **kwargs: P.kwargs
    ) -> int | None:
        return await self.adispatch_if(not condition, *args, **kwargs)

    # The result of an async task is what its coroutine returns, hence the overloads.

    @overload
    def dispatch_sync(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    def dispatch_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def dispatch_sync(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs it here and now, with its arguments as a worker would get them."""
        return self._app.dispatch_sync(self._with(args, kwargs))

    @overload
    async def adispatch_sync(
        self: "Task[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def adispatch_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def adispatch_sync(self, /, *args: Any, **kwargs: Any) -> Any:
        return await self._app.adispatch_sync(self._with(args, kwargs))

    @overload
    def wait(
        self: "Task[P, Coroutine[Any, Any, T]]", id: int, timeout: Duration | None = None
    ) -> T: ...
    @overload
    def wait(self, id: int, timeout: Duration | None = None) -> R: ...
    def wait(self, id: int, timeout: Duration | None = None) -> Any:
        """The result of one of this task's jobs, as the function's return annotation has it."""
        return self._waiter(id, timeout).wait()

    @overload
    async def await_(
        self: "Task[P, Coroutine[Any, Any, T]]", id: int, timeout: Duration | None = None
    ) -> T: ...
    @overload
    async def await_(self, id: int, timeout: Duration | None = None) -> R: ...
    async def await_(self, id: int, timeout: Duration | None = None) -> Any:
        return await self._waiter(id, timeout).await_()

    def _waiter(self, id: int, timeout: Duration | None) -> Waiter:
        def decode(result: msgspec.Raw, handler: str) -> Any:
            if handler != self.name:
                raise InvalidInput(f"job {id} is a job of {handler}, not of {self.name}")
            return self.signature.decode_result(result)

        return Waiter(self._app.internals.connector, id, timeout, decode)
