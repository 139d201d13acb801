"""What every part of the app stands on: its settings, and where a call is made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Protocol, TypeVar

from queuety_pg.calls import Call
from queuety_pg.connections import CallOnConnection
from queuety_pg.errors import InvalidInput
from queuety_pg.pool import Pool
from queuety_pg.settings import Settings, check_arguments, connection_string, resolve_settings
from queuety_pg.steps import Blocking, Steps

T = TypeVar("T")


@dataclass
class _Using:
    client: "Client"
    connection: object | None


_using: ContextVar[tuple[_Using, ...]] = ContextVar("queuety_using", default=())


class Framework(Protocol):
    """A web framework that has a database and transactions of its own."""

    def dsn(self) -> str: ...
    def connection_to(self, dsn: str) -> object | None: ...


class Client:
    _framework: ClassVar[Framework | None] = None  # set by its integration, for every app

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = check_arguments(arguments)

    @cached_property
    def _settings(self) -> Settings:
        return resolve_settings(self._arguments, self._framework.dsn if self._framework else None)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(connection_string(self._settings.dsn, "queuety-pg"), self._settings.pool_size)

    def _override(self, **arguments: Any) -> None:
        """Applies command-line flags over what the app was constructed with."""
        self._arguments |= check_arguments(arguments)
        self._close_pool()
        vars(self).pop("_settings", None)

    def _close_pool(self) -> None:
        if pool := vars(self).pop("_pool", None):
            pool.close()

    @contextmanager
    def using(self, conn: object) -> Iterator[None]:
        """Makes every dispatch in the block, in this thread or task, on this connection."""
        if conn is None:
            raise InvalidInput("using() needs a connection, got None")
        entry = _Using(self, conn)
        outer = _using.get()
        _using.set((entry, *outer))
        try:
            yield
        finally:
            entry.connection = None  # tasks started in the block may outlive it
            _using.set(outer)

    def _ask(self, call: Call[T]) -> Steps[T]:
        """Makes the call on the app's own pool."""
        return (yield Blocking(partial(self._pool.run, call)))  # type: ignore[no-any-return]

    def _write(self, call: Call[T], conn: object | None) -> Steps[T]:
        """Makes a dispatching call in the caller's transaction, if there is one."""
        if conn is None:
            conn = self._ambient_connection()
        if conn is None:
            return (yield from self._ask(call))
        return (yield CallOnConnection(call, conn))  # type: ignore[no-any-return]

    def _ambient_connection(self) -> object | None:
        for entry in _using.get():
            if entry.client is self and entry.connection is not None:
                return entry.connection
        return self._framework_connection()

    def _framework_connection(self) -> object | None:
        return self._framework and self._framework.connection_to(self._settings.dsn)
