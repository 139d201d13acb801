"""The app's own connections."""

import atexit
import errno
import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from queuety_pg.database.call import Call
from queuety_pg.database.roles import split_role
from queuety_pg.database.simple_query import fetch_value
from queuety_pg.database.sqlstates import translate
from queuety_pg.logs import logger

T = TypeVar("T")
Connection = psycopg.Connection[Any]

# Prepared statements belong to a session, which a transaction pooler does not give us.
CONNECTION_OPTIONS: dict[str, Any] = {"autocommit": True, "prepare_threshold": None}


def was_closed_by_server(connection: psycopg.BaseConnection[Any]) -> bool:
    """An idle connection has something to read only if the server has ended it."""
    if hasattr(select, "poll"):
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        return bool(poller.poll(0))
    # Windows has no poll(), and select() may take no descriptor above 1023.
    try:
        with socket.fromfd(connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate:
            duplicate.setblocking(False)
            duplicate.recv(1, socket.MSG_PEEK)
    except OSError as error:
        # A process that is out of descriptors could not replace the connection either.
        return not isinstance(error, BlockingIOError) and error.errno != errno.EMFILE
    return True


class Pool:
    """Opens on first use, and afresh in a forked child."""

    def __init__(
        self, conninfo: str, size: int, connection_class: type[Connection] = psycopg.Connection
    ) -> None:
        self._conninfo, self._set_role = split_role(conninfo)
        self._size = size
        self._connection_class = connection_class
        # Keyed by process id. A forked child keeps a reference to its parent's pool, because
        # collecting that would close the parent's connections.
        self._pools: dict[int, ConnectionPool[Connection]] = {}
        self._opening: dict[int, threading.Lock] = {}

    def run(self, call: Call[T]) -> T:
        try:
            try:
                return self._run_once(call)
            except psycopg.errors.ReadOnlySqlTransaction:
                # After a failover. Nothing was written, and new connections may find the primary.
                self.close()
                return self._run_once(call)
        except psycopg.Error as error:
            raise translate(error) from error

    def _run_once(self, call: Call[T]) -> T:
        with self.connection() as connection:
            sql = self._set_role + call.standalone_sql
            return call.decode(fetch_value(connection, sql, call.parameters))

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        with self.connection() as connection, connection.transaction():
            if self._set_role:
                connection.execute(self._set_role)
            yield connection

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        pool, connection = self.take()
        while was_closed_by_server(connection):
            connection.close()
            pool.putconn(connection)
            pool, connection = self.take()
        try:
            yield connection
        except psycopg.errors.ReadOnlySqlTransaction:
            connection.close()
            raise
        finally:
            pool.putconn(connection)

    def take(self) -> tuple[ConnectionPool[Any], Any]:
        """A connection that the server may have closed, and the pool to put it back into."""
        pool = self._pool()
        while True:
            try:
                return pool, pool.getconn(timeout=0.5)
            except PoolTimeout:
                # The pool connects in the background and does not raise its failures. Connecting
                # here raises the cause.
                if pool.pop_stats().get("connections_errors"):
                    self._connect().close()

    def _connect(self) -> Connection:
        return psycopg.connect(self._conninfo, **CONNECTION_OPTIONS)

    def _pool(self) -> ConnectionPool[Connection]:
        if pool := self._pools.get(pid := os.getpid()):
            return pool
        with self._opening.setdefault(pid, threading.Lock()):
            if pid not in self._pools:
                self._connect().close()  # a wrong DSN fails at once, and with its cause
                self._pools[pid] = ConnectionPool(
                    self._conninfo,
                    connection_class=self._connection_class,
                    kwargs=CONNECTION_OPTIONS,
                    configure=_log_warnings,
                    min_size=0,
                    max_size=self._size,
                    reconnect_timeout=1,  # the next caller starts afresh, without a long backoff
                    num_workers=2,
                    open=True,
                )
                atexit.register(self.close)
            return self._pools[pid]

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            atexit.unregister(self.close)
            pool.close()


def _log_warnings(connection: Connection) -> None:
    def log(notice: psycopg.errors.Diagnostic) -> None:
        if (notice.sqlstate or "").startswith("QP"):
            logger.warning("%s", notice.message_primary)

    connection.add_notice_handler(log)
