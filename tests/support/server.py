"""The PostgreSQL server that the tests run against."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import docker
from docker.errors import DockerException
from requests import RequestException
from testcontainers.community.postgres import PostgresContainer

from queuety_pg.local_server import LocalServer

SETTINGS = {"fsync": "off", "max_connections": "300", "max_prepared_transactions": "2"}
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
        image = f"postgres:{requested_version() or DEFAULT_IMAGE_VERSION}"
        command = ["postgres", *(f"--{name}={value}" for name, value in SETTINGS.items())]
        with PostgresContainer(image, driver=None).with_command(command) as container:
            yield container.get_connection_url()
    else:
        with LocalServer.temporary(version=requested_version(), settings=SETTINGS) as server:
            yield server.dsn


def docker_answers() -> bool:
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (DockerException, RequestException):
        return False
