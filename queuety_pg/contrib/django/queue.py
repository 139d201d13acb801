"""The project's app, which takes its database and its transactions from Django."""

from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from django.conf import settings
from django.utils.module_loading import autodiscover_modules

from queuety_pg.app import Queuety
from queuety_pg.calls import Call
from queuety_pg.connections import CallOnConnection
from queuety_pg.contrib.django import configuration
from queuety_pg.contrib.django.cleanup import with_cleanup
from queuety_pg.handlers import Handler
from queuety_pg.pool import Pool
from queuety_pg.settings import Settings, connection_string, resolve_settings
from queuety_pg.steps import Steps

T = TypeVar("T")


class _BorrowedPool(Pool):
    def run(self, call: Call[T]) -> T:
        return CallOnConnection(call, configuration.connection()).run()


class DjangoQueuety(Queuety):
    """Reads on Django's connection too, so that it sees what a test has not committed, and keeps
    none of its own open when the test database is dropped."""

    # Workers and commands do have a pool: they rely on its isolation level and its errors.
    _has_own_pool = False

    @property
    def _settings(self) -> Settings:
        # Not cached: the test runner changes the database's name after the imports.
        return resolve_settings(configuration.arguments() | self._arguments)

    @cached_property
    def _pool(self) -> Pool:
        kind = Pool if self._has_own_pool else _BorrowedPool
        return kind(connection_string(self._settings.dsn, "queuety-pg"), self._settings.pool_size)

    def _ask(self, call: Call[T]) -> Steps[T]:
        if self._has_own_pool:
            return (yield from super()._ask(call))
        return (yield CallOnConnection(call, configuration.connection()))  # type: ignore[no-any-return]

    def _framework_connection(self) -> object | None:
        # A command's --dsn may name another database than Django's.
        is_elsewhere = "dsn" in self._arguments
        return super()._framework_connection() if is_elsewhere else configuration.connection()

    def _own_handlers(self) -> dict[str, Handler]:
        autodiscover_modules("tasks")
        return {handler.name: handler for handler in _task_handlers()} | super()._own_handlers()

    def _worker_handlers(self) -> dict[str, Handler]:
        return {name: with_cleanup(each) for name, each in super()._worker_handlers().items()}


def _task_handlers() -> Iterator[Handler]:
    # The tasks framework is optional, and before Django 6 it is another package.
    if getattr(settings, "TASKS", None):
        from queuety_pg.contrib.django.execution import task_handlers

        yield from task_handlers()


app = DjangoQueuety()
