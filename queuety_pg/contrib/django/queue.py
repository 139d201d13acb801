"""The project's app, which takes its database and its transactions from Django."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from django.utils.module_loading import autodiscover_modules

from queuety_pg.app import Queuety
from queuety_pg.contrib.django import configuration
from queuety_pg.contrib.django.cleanup import with_cleanup
from queuety_pg.database.adapters import arun_on, run_on
from queuety_pg.database.call import Call
from queuety_pg.database.connector import Connector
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
        return super().run(call) if self.has_own_pool else run_on(configuration.connection(), call)

    async def arun(self, call: Call[T]) -> T:
        if self.has_own_pool:
            return await super().arun(call)
        return await arun_on(configuration.connection(), call)

    def framework_connection(self) -> object | None:
        # A command's --dsn may name another database than Django's.
        is_elsewhere = "dsn" in self.arguments
        return super().framework_connection() if is_elsewhere else configuration.connection()


class DjangoRegistry(Registry):
    task_handlers: Callable[[], Iterable[Handler]]  # set in __init__.py, since tasks need the app

    def handlers(self) -> dict[str, Handler]:
        autodiscover_modules("tasks")
        return {handler.name: handler for handler in self.task_handlers()} | super().handlers()

    def worker_handlers(self) -> dict[str, Handler]:
        return {name: with_cleanup(each) for name, each in super().worker_handlers().items()}


class DjangoQueuety(Queuety):
    _connector_class = DjangoConnector
    _registry_class = DjangoRegistry


app = DjangoQueuety()
