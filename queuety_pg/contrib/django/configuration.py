"""The queue's settings and connection, from Django's DATABASES and QUEUETY."""

from functools import cache
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.utils.connection import ConnectionProxy
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.settings import check_arguments, connection_string

_LIBPQ_KEYWORDS = {option.keyword.decode() for option in pq.Conninfo.parse(b"")}
_LIBPQ_NAMES = {
    "NAME": "dbname",
    "USER": "user",
    "PASSWORD": "password",
    "HOST": "host",
    "PORT": "port",
}


def _given() -> dict[str, Any]:
    given = getattr(settings, "QUEUETY", {})
    if not isinstance(given, dict):
        raise ImproperlyConfigured(f"QUEUETY must be a dict, got a {type(given).__name__}")
    return given


def alias() -> str:
    """The entry of DATABASES that holds the queue."""
    name: str = _given().get("database", DEFAULT_DB_ALIAS)
    if name not in connections:
        raise ImproperlyConfigured(f"QUEUETY['database'] is {name!r}, which is not in DATABASES")
    return name


def arguments() -> dict[str, Any]:
    """What `Queuety(...)` would be given."""
    given = {name: value for name, value in _given().items() if name != "database"}
    if "dsn" in given:
        raise ImproperlyConfigured(
            "QUEUETY takes no dsn, since jobs are written on Django's connection; add the database"
            " to DATABASES, and name it in QUEUETY['database']"
        )
    try:
        return check_arguments({**given, "dsn": dsn()})
    except InvalidInput as error:
        raise ImproperlyConfigured(f"QUEUETY: {error}") from None


def dsn() -> str:
    wrapper = connections[alias()]
    if wrapper.vendor != "postgresql":
        raise ImproperlyConfigured(
            f"queuety-pg needs PostgreSQL, and DATABASES[{alias()!r}] is {wrapper.display_name}"
        )
    database = wrapper.settings_dict
    # OPTIONS also holds Django's own, such as pool and isolation_level.
    options = {key: value for key, value in database["OPTIONS"].items() if key in _LIBPQ_KEYWORDS}
    options |= {key: database[name] for name, key in _LIBPQ_NAMES.items() if database[name]}
    if role := database["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        options["options"] = f"{options.get('options', '')} -c role={escaped}"
    return make_conninfo(**options)


def connection() -> Any:
    """Django's connection to the queue's database, for whichever thread uses it."""
    return ConnectionProxy(connections, alias())


def connection_to(other_dsn: str) -> object | None:
    return connection() if _address(other_dsn) == _address(dsn()) else None


@cache
def _address(dsn: str) -> tuple[object, ...]:
    given = conninfo_to_dict(connection_string(dsn, "queuety-pg"))
    return given.get("host"), str(given.get("port") or 5432), given.get("dbname")
