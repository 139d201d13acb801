"""Settings: an argument or flag first, then the environment, then the default."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from queuety_pg.values.checks import Duration, refuse, refuse_unknown, to_count, to_seconds, to_span
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.options import Backoff, to_backoff
from queuety_pg.values.urls import to_libpq


class SettingArguments(TypedDict, total=False):
    listen_dsn: str | None
    retry_backoff: Backoff | None
    max_execution_time: Duration | None
    stale_timeout: Duration | None
    shutdown_grace: Duration | None
    poll_interval: Duration | None
    retention_days: float | None
    pool_size: int | None
    catch_classes: Sequence[type | str] | None


@dataclass(frozen=True)
class Settings:
    dsn: str = field(default="", repr=False)  # empty: libpq's PG* variables
    listen_dsn: str | None = field(default=None, repr=False)
    retry_backoff: str | list[float] = "exponential"
    max_execution_time: float = 300
    stale_timeout: float = 15
    shutdown_grace: float = 25
    poll_interval: float = 5
    retention_days: float | None = None  # None: leave the database's as it is
    pool_size: int = 10
    catch_classes: tuple[type | str, ...] | None = None  # None: look for them


def _to_dsn(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{what} must be text, got a {type(value).__name__}")
    return value.strip()


def _to_days(what: str, value: Any) -> float:
    if isinstance(value, int | float) and 0 <= value <= 36_500:
        return value
    refuse(what, "from 0 to 36500 days", value)


def _to_classes(what: str, value: Any) -> tuple[type | str, ...]:
    listed = value.replace(",", " ").split() if isinstance(value, str) else value
    if isinstance(listed, Collection) and all(isinstance(each, type | str) for each in listed):
        return tuple(listed)
    refuse(what, "a list of classes, or of their dotted names", value)


_CONVERTERS: dict[str, Callable[[str, Any], Any]] = {
    "dsn": _to_dsn,
    "listen_dsn": _to_dsn,
    "retry_backoff": to_backoff,
    "max_execution_time": to_span,
    "stale_timeout": lambda what, value: to_seconds(what, value, lowest=0.5),
    "shutdown_grace": to_seconds,
    "poll_interval": to_span,
    "retention_days": _to_days,
    "pool_size": to_count,
    "catch_classes": _to_classes,
}


def check_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    for name in arguments:
        if name not in _CONVERTERS:
            refuse_unknown("setting", name, _CONVERTERS)
    return {
        name: _CONVERTERS[name](name, value)
        for name, value in arguments.items()
        if value is not None
    }


def resolve_settings(
    arguments: dict[str, Any], default_dsn: Callable[[], str] | None = None
) -> Settings:
    values = dict(arguments)
    for name, convert in _CONVERTERS.items():
        variable = f"QUEUETY_{name.upper()}"
        if name not in values and (text := os.environ.get(variable, "").strip()):
            values[name] = convert(variable, text if name.endswith("dsn") else _number_or(text))
    if "dsn" not in values:
        url = default_dsn() if default_dsn else os.environ.get("DATABASE_URL", "")
        values["dsn"] = _to_dsn("DATABASE_URL", url)
    return Settings(**values)


def _number_or(text: str) -> float | str:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def connection_string(dsn: str, application_name: str, **defaults: Any) -> str:
    """The DSN with our defaults filled in. No error quotes it: it may hold a password."""
    try:
        given = conninfo_to_dict(to_libpq(dsn))
    except (psycopg.ProgrammingError, UnicodeError):
        given = None
    # After an unescaped @ or /, part of a URL's password is read as the host, port or database,
    # and libpq's errors would quote it.
    if (
        given is None
        or "@" in str(given.get("host", "")).lstrip("@")
        or ("://" in dsn and "@" in str(given.get("dbname", "")))
        or not re.fullmatch(r"[\d,]*", str(given.get("port", "")))
    ):
        raise InvalidInput(
            "the DSN is malformed; expected postgresql://user:password@host:port/database, with"
            " special characters percent-encoded, above all in the password, or libpq's"
            " key=value pairs"
        )
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = 5
    parameters = {"fallback_application_name": application_name, **defaults, **given}
    return make_conninfo(**{**parameters, "client_encoding": "utf8"})
