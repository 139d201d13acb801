"""The dashboard as a server of its own, behind a Host check and an optional password."""

import base64
import ipaddress
import re
import secrets
import socket
from collections.abc import Collection

import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

from queuety_pg.values.errors import QueuetyError


def is_loopback(host: str) -> bool:
    address = _as_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _name_in(host_header: str) -> str:
    match = re.fullmatch(r"(?:\[([\da-f:.]+)\]|([\w.-]+))(?::\d+)?", host_header.lower())
    return (match[1] or match[2]) if match else ""


class AccessCheck:
    """The `authorize` of a dashboard that has no host application to ask."""

    def __init__(self, hosts: Collection[str], password: str | None) -> None:
        self._names = {_name_in(host) for host in hosts} - {""}
        self._password = password

    def __call__(self, request: Request) -> bool | Response:
        if not self._is_our_name(_name_in(request.headers.get("host", ""))):
            return PlainTextResponse(
                "The Host header names another server. Allow a name with --allow-host.", 400
            )
        if self._password and not secrets.compare_digest(
            _password_in(request), self._password.encode(errors="surrogateescape")
        ):
            challenge = {"WWW-Authenticate": 'Basic realm="queuety-pg", charset="UTF-8"'}
            return PlainTextResponse("Enter the password, with any user name.", 401, challenge)
        return True

    def _is_our_name(self, name: str) -> bool:
        # Any site can point a name of its own at this machine, but not pass off an address as one.
        is_address = _as_address(name) is not None
        return is_loopback(name) or name in self._names or (is_address and bool(self._password))


def _password_in(request: Request) -> bytes:
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: the name cannot be encoded
        raise QueuetyError(
            f"cannot listen on {host} port {port}: {error}; choose another --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(dashboard: ASGIApp, listener: socket.socket) -> None:
    config = uvicorn.Config(
        dashboard, log_level="warning", ws="none", server_header=False, timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([listener])
