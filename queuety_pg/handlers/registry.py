"""The handlers, schedules, middleware and process hooks that an app was given."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from queuety_pg.database.publication import Publication
from queuety_pg.dispatching.catch import load_catch_classes
from queuety_pg.dispatching.children import to_children
from queuety_pg.dispatching.items import Item
from queuety_pg.handlers.burial_hooks import catch_hooks, classes_around, failed_hook
from queuety_pg.handlers.job_class import Job, job_classes, job_handler, name_of
from queuety_pg.running.attempt import Children
from queuety_pg.running.handler import Handler, check_layers, to_layers
from queuety_pg.running.process_hooks import Hook
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.settings import Settings
from queuety_pg.values.warning import warn


class Registry:
    def __init__(
        self, middleware: Sequence[Any], module: str, settings: Callable[[], Settings]
    ) -> None:
        """`module` is where the app was created. Its package is searched for `catch` classes."""
        self._handlers: dict[str, Handler] = {}
        self._schedules: dict[str, dict[str, Any]] = {}
        self._module = module
        self._settings = settings
        self.layers = check_layers(to_layers(middleware))
        self.instrument: Callable[[Handler], Handler] = lambda handler: handler  # tracing sets it
        self.trace: Callable[[list[Item]], list[Item]] = lambda items: items  # and this
        self.startup_hooks: list[Hook] = []
        self.shutdown_hooks: list[Hook] = []

    def add_handler(self, handler: Handler) -> None:
        if handler.name in self._handlers:
            raise InvalidInput(
                f"handler {handler.name!r} is already registered; give one another name"
            )
        if handler.name in job_classes:
            cls = job_classes[handler.name].__qualname__
            warn(f"handler {handler.name!r} will get the jobs of the class {cls}; rename one")
        self._handlers[handler.name] = handler

    def add_schedule(self, schedule: dict[str, Any]) -> None:
        if (name := schedule["name"]) in self._schedules:
            raise InvalidInput(f"schedule {name!r} is already declared; give one another name")
        self._schedules[name] = schedule

    def find(self, name: str) -> Handler | None:
        if name in self._handlers:
            return self._handlers[name]
        return job_handler(job_classes[name]) if name in job_classes else None

    def to_children(self, jobs: Any) -> Children:
        return to_children(self.find, self.trace, jobs)

    def handlers(self) -> dict[str, Handler]:
        """Those that the user wrote: the registered ones, and every loaded job class."""
        classes = {name_of(cls): cls for cls in job_classes.values()}
        runnable = [cls for cls in classes.values() if cls.handle is not Job.handle]
        return {handler.name: handler for handler in map(job_handler, runnable)} | self._handlers

    def runnable_handlers(self) -> dict[str, Handler]:
        """The user's handlers and their burial hooks, each inside the app's middleware."""
        own = self.handlers().values()
        hooks = [
            *(failed_hook(handler) for handler in own if handler.failed),
            *catch_hooks(self._catch_classes(own)),
        ]
        return {
            each.name: self.instrument(dataclasses.replace(each, layers=self.layers + each.layers))
            for each in (*hooks, *own)
        }

    def _catch_classes(self, handlers: Iterable[Handler]) -> Iterable[type]:
        if (listed := self._settings().catch_classes) is not None:
            return load_catch_classes(listed)
        return classes_around([self._module, *(handler.module for handler in handlers)])

    def worker_handlers(self) -> dict[str, Handler]:
        """A framework overrides this to add what a job needs in a worker, but not in a test."""
        return self.runnable_handlers()

    def handler_settings(self) -> dict[str, Mapping[str, Any]]:
        return {name: handler.settings for name, handler in self.handlers().items()}

    def publication(self, retention_days: float | None) -> Publication:
        schedules = {
            name: {key: value for key, value in schedule.items() if key != "name"}
            for name, schedule in self._schedules.items()
        }
        settings = {} if retention_days is None else {"retention": retention_days * 86400}
        return Publication(
            {"handler": self.handler_settings(), "schedule": schedules, "setting": settings}
        )
