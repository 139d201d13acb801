"""The PostgreSQL server that the tests run against."""

import hashlib
import hmac
import os
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager

import psycopg

from queuety_pg.local_server import LocalServer

SETTINGS = {
    "fsync": "off",
    "full_page_writes": "off",  # No test takes the machine down, so no page is ever torn.
    "jit": "off",
    "max_connections": "300",
    "max_prepared_transactions": "2",
}
DEFAULT_IMAGE_VERSION = 18


def requested_version() -> int | None:
    version = os.environ.get("QUEUETY_TEST_POSTGRES")
    return int(version) if version else None


@contextmanager
def database_server() -> Iterator[str]:
    """Yield a superuser's DSN: QUEUETY_TEST_DSN, else a container's, else a private server's."""
    if dsn := os.environ.get("QUEUETY_TEST_DSN"):
        yield dsn
    elif docker_answers():
        from testcontainers.community.postgres import PostgresContainer  # slow to import

        image = f"postgres:{requested_version() or DEFAULT_IMAGE_VERSION}"
        command = ["postgres", *(f"--{name}={value}" for name, value in SETTINGS.items())]
        with PostgresContainer(image, driver=None).with_command(command) as container:
            yield container.get_connection_url()
    else:
        with private_server() as server:
            yield server.dsn


@contextmanager
def private_server(settings: dict[str, str] = SETTINGS) -> Iterator[LocalServer]:
    """A server that its user may stop or reconfigure."""
    with LocalServer.temporary(version=requested_version(), settings=settings) as server:
        with psycopg.connect(server.dsn) as admin:
            admin.execute(f"ALTER ROLE postgres PASSWORD '{quick_verifier(admin.info.password)}'")
        yield server


def quick_verifier(password: str) -> str:
    """The password as PostgreSQL stores it for SCRAM, but hashed once and not 4,096 times.

    A client repeats that hashing at each connection, and the tests make thousands.
    """
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, iterations=1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    parts = (b64encode(part).decode() for part in (salt, stored_key, server_key))
    return "SCRAM-SHA-256$1:{}${}:{}".format(*parts)


def docker_answers() -> bool:
    import docker
    from docker.errors import DockerException
    from requests import RequestException

    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (DockerException, RequestException):
        return False
