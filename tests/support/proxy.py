"""A TCP proxy on loopback, between a worker and the tests' database, that can fail in many ways."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import make_conninfo

TICK = 0.02  # A slow link passes on this many seconds' worth of bytes at a time.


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
        self._address = _address_of(dsn)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._pairs = []
        self._fatal_reply = None
        self._rate = None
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

    def limit_rate(self, bytes_per_second):
        """Slows each direction of each connection, open or new, to this rate. None lifts it."""
        self._rate = bytes_per_second

    def redirect(self, dsn):
        """Closes the connections now open and sends new ones to that server, as a failover does."""
        self._address = _address_of(dsn)
        self._close_pairs()

    def close(self):
        Pair(self._listener, self._listener).close()
        self._close_pairs()

    def _close_pairs(self):
        for pair in self._pairs:
            pair.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._serve(self._listener.accept()[0])

    def _serve(self, client):
        try:
            pair = Pair(client, self._connect())
        except OSError:  # The server is down, and may come back.
            client.close()
            return
        self._pairs.append(pair)
        for ends in ((pair.client, pair.server), (pair.server, pair.client)):
            threading.Thread(target=self._pump, args=[pair, *ends], daemon=True).start()

    def _connect(self):
        host, port = self._address
        if not host.startswith("/"):
            return socket.create_connection((host, port))
        server = socket.socket(socket.AF_UNIX)
        server.connect(f"{host}/.s.PGSQL.{port}")
        return server

    def _pump(self, pair, source, target):
        with suppress(OSError):
            if target.family != socket.AF_UNIX:  # Nagle's algorithm would hold back small replies.
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                pair.greeting = pair.greeting or data
                if source is pair.server and self._fatal_reply and self._fatal_reply in data:
                    self._fatal_reply = None
                    self.has_cut.set()
                    break
                if not pair.is_silent:
                    self._send(target, data)
        if not pair.is_silent:
            pair.close()

    def _send(self, target, data):
        while data and (rate := self._rate):
            size = max(1, int(rate * TICK))
            piece, data = data[:size], data[size:]
            time.sleep(len(piece) / rate)
            target.sendall(piece)
        target.sendall(data)


def _address_of(dsn):
    with psycopg.connect(dsn) as connection:
        return connection.info.host, connection.info.port
