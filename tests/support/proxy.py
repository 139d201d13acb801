"""A TCP proxy on loopback, between a worker and the tests' database, that can go silent."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import make_conninfo


@dataclass
class Pair:
    client: socket.socket
    server: socket.socket
    greeting: bytes = b""  # which has the application's name
    is_silent: bool = False

    def close(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


class Proxy:
    def __init__(self, dsn):
        with psycopg.connect(dsn) as connection:
            self._host, self._port = connection.info.host, connection.info.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._pairs = []
        self._fatal_reply = None
        self.has_cut = threading.Event()
        port = self._listener.getsockname()[1]
        self.dsn = make_conninfo(dsn, host="127.0.0.1", port=port, sslmode="disable")
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, application=""):
        """Drops the traffic of the connections now open, without closing them."""
        for pair in self._pairs:
            pair.is_silent |= application.encode() in pair.greeting

    def cut_at(self, text):
        """Closes the next connection on which the server sends this, instead of passing it on."""
        self._fatal_reply = text.encode()

    def close(self):
        Pair(self._listener, self._listener).close()
        for pair in self._pairs:
            pair.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._pairs.append(pair := Pair(self._listener.accept()[0], self._connect()))
                for ends in ((pair.client, pair.server), (pair.server, pair.client)):
                    threading.Thread(target=self._pump, args=[pair, *ends], daemon=True).start()

    def _connect(self):
        if not self._host.startswith("/"):
            return socket.create_connection((self._host, self._port))
        server = socket.socket(socket.AF_UNIX)
        server.connect(f"{self._host}/.s.PGSQL.{self._port}")
        return server

    def _pump(self, pair, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                pair.greeting = pair.greeting or data
                if source is pair.server and self._fatal_reply and self._fatal_reply in data:
                    self._fatal_reply = None
                    self.has_cut.set()
                    break
                if not pair.is_silent:
                    target.sendall(data)
        if not pair.is_silent:
            pair.close()
