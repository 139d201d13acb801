"""The handlers, schedules, middleware and process hooks that an app was given."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, Unpack

from queuety_pg.attempt import Attempt
from queuety_pg.errors import InvalidInput
from queuety_pg.handlers import Handler, job_handler, plain_handler, to_layers
from queuety_pg.hooks import catch_hooks, failed_hook
from queuety_pg.job import Job, job_classes, name_of
from queuety_pg.options import HandlerSettings, to_name
from queuety_pg.steps import Steps

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class Tracing(Protocol):
    def dispatch(
        self, kind: str, items: list[Any], send: Callable[[list[Any]], Steps[T]]
    ) -> Steps[T]: ...

    def wrap(self, handler: Handler) -> Handler: ...


class Registry:
    def __init__(self, middleware: Sequence[Any], module: str) -> None:
        self._handlers: dict[str, Handler] = {}
        self._schedules: dict[str, dict[str, Any]] = {}
        self._layers = to_layers(middleware)
        self._module = module
        self._tracing: Tracing | None = None
        self._finish_observers: list[Callable[[list[Attempt]], None]] = []
        self._startup_hooks: list[Callable[[], Any]] = []
        self._shutdown_hooks: list[Callable[[], Any]] = []

    def handler(
        self, name: str, *, middleware: Sequence[Any] = (), **settings: Unpack[HandlerSettings]
    ) -> Callable[[F], F]:
        """Registers the function that it decorates, which takes the payload."""
        to_name("a handler's name", name)

        def decorate(function: F) -> F:
            self.register(name, function, middleware=middleware, **settings)
            return function

        return decorate

    def register(
        self,
        name: str,
        handler: Any,
        *,
        middleware: Sequence[Any] = (),
        **settings: Unpack[HandlerSettings],
    ) -> None:
        """Registers a function, or a class with handle(payload) and optionally config()."""
        made = plain_handler(name, handler, settings, middleware)
        if name in self._handlers:
            raise InvalidInput(f"handler {name!r} is already registered; give one another name")
        self._handlers[made.name] = made

    def add_middleware(self, middleware: Any) -> None:
        """Wraps every job of this app, outside the job's own middleware."""
        self._layers += to_layers([middleware])

    def on_startup(self, hook: F) -> F:
        """Runs the function, sync or async, in each worker process before its first job."""
        self._startup_hooks.append(hook)
        return hook

    def on_shutdown(self, hook: F) -> F:
        """Runs the function, sync or async, in each worker process after its last job."""
        self._shutdown_hooks.append(hook)
        return hook

    def _find_handler(self, name: str) -> Handler | None:
        if name in self._handlers:
            return self._handlers[name]
        return job_handler(job_classes[name]) if name in job_classes else None

    def _own_handlers(self) -> dict[str, Handler]:
        """Those that the user wrote: the registered ones, and every loaded job class."""
        classes = {name_of(cls): cls for cls in job_classes.values()}
        runnable = [cls for cls in classes.values() if cls.handle is not Job.handle]
        return {handler.name: handler for handler in map(job_handler, runnable)} | self._handlers

    def _worker_handlers(self) -> dict[str, Handler]:
        """All that a worker runs, hooks included, each inside the app's middleware."""
        own = self._own_handlers().values()
        hooks = [
            *(failed_hook(handler) for handler in own if "failed" in handler.settings),
            *catch_hooks([self._module, *(handler.module for handler in own)]),
        ]
        handlers = [
            dataclasses.replace(handler, layers=self._layers + handler.layers)
            for handler in (*hooks, *own)
        ]
        return {h.name: self._tracing.wrap(h) if self._tracing else h for h in handlers}
