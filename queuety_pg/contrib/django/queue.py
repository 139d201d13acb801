"""The project's app, which takes its database and its transactions from Django."""

import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from asgiref.sync import sync_to_async
from django.utils.module_loading import autodiscover_modules

from queuety_pg.app import Queuety
from queuety_pg.contrib.django import configuration
from queuety_pg.contrib.django.cleanup import with_cleanup
from queuety_pg.database.adapters import arun_on, run_on
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
from queuety_pg.database.publication import Publication
from queuety_pg.handlers.registry import Registry
from queuety_pg.running.handler import Handler
from queuety_pg.values.settings import Settings, resolve_settings

T = TypeVar("T")


class DjangoConnector(Connector):
    """Reads on Django's connection too, so that it sees what a test has not committed, and keeps
    none of its own open when the test database is dropped."""

    # Workers and commands do have a pool: they rely on its isolation level and its errors.
    has_own_pool = False

    @property
    def settings(self) -> Settings:
        # Not cached: the test runner changes the database's name after the imports.
        return resolve_settings(configuration.arguments() | self.arguments)

    def run(self, call: Call[T]) -> T:
        if self.has_own_pool or self.enclosing_transaction():
            return super().run(call)
        return run_on(configuration.connection(), call)

    async def arun(self, call: Call[T]) -> T:
        if self.has_own_pool or self.enclosing_transaction():
            return await super().arun(call)
        return await arun_on(configuration.connection(), call)

    async def to_thread(self, function: Callable[[], T]) -> T:
        """On the job's own thread for the ORM, whose connections are closed after it."""
        return await sync_to_async(function)()

    def framework_connection(self) -> object | None:
        # A command's --dsn may name another database than Django's.
        is_elsewhere = "dsn" in self.arguments
        return super().framework_connection() if is_elsewhere else configuration.connection()


class TaskHandlers(NamedTuple):
    """What runs one task of Django's framework."""

    handler: Handler
    wrap: Callable[[Handler], Handler]  # adds what goes outside the app's middleware
    burial_hook: Handler


class DjangoRegistry(Registry):
    task_handlers: Callable[[], Iterable[TaskHandlers]]  # set in __init__.py: tasks need the app
    # Under drain() a task announces its own timeout, so a test finds no hook among its jobs.
    names_hooks = False

    def _tasks(self) -> dict[str, TaskHandlers]:
        """All but those whose names the app has given to handlers of its own."""
        autodiscover_modules("tasks")
        taken = super().handlers()
        tasks = {task.handler.name: task for task in self.task_handlers()}
        return {name: task for name, task in tasks.items() if name not in taken}

    def handlers(self) -> dict[str, Handler]:
        return {name: task.handler for name, task in self._tasks().items()} | super().handlers()

    def runnable_handlers(self) -> dict[str, Handler]:
        handlers = super().runnable_handlers()
        return handlers | {name: task.wrap(handlers[name]) for name, task in self._tasks().items()}

    def worker_handlers(self) -> dict[str, Handler]:
        hooks = {task.burial_hook.name: task.burial_hook for task in self._tasks().values()}
        handlers = hooks | super().worker_handlers()
        return {name: with_cleanup(handler) for name, handler in handlers.items()}

    def handler_settings(self) -> dict[str, Mapping[str, Any]]:
        settings = super().handler_settings()
        if self.names_hooks:
            for name, task in self._tasks().items():
                settings[name] = {**settings[name], "failed": task.burial_hook.name}
        return settings

    def publication(self, retention_days: float | None) -> Publication:
        for_workers = copy.copy(self)
        for_workers.names_hooks = True
        return Registry.publication(for_workers, retention_days)


class DjangoQueuety(Queuety):
    _connector_class = DjangoConnector
    _registry_class = DjangoRegistry


app = DjangoQueuety()
