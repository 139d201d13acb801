"""Database URLs as other libraries and hosts write them, in the form that libpq takes."""

import re
from urllib.parse import quote, unquote, unquote_plus

from psycopg import pq

from queuety_pg.values.errors import InvalidInput

_URL = re.compile(
    r"(?:postgres(?:ql)?|pgsql|psql|postgis|timescale(?:gis)?)(?P<driver>\+\w+)?://"
    # Only SQLAlchemy, whose URLs name a driver, allows a bare slash in a password.
    r"(?:(?P<user>[^:@/]*)(?::(?P<password>(?(driver)[^@]*|[^@/]*)))?@)?"
    r"(?P<address>[^?]*)(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_LIBPQ_KEYWORDS = {option.keyword.decode() for option in pq.Conninfo.parse(b"")} | {"requiressl"}
# These tune another library's pool, caches or transactions, and mean nothing to our connections.
_IGNORED = {
    *("prepared_statement_cache_size", "async_fallback", "autocommit", "prepare_threshold"),
    *("statement_cache_size", "max_cached_statement_lifetime", "max_cacheable_statement_size"),
    *("command_timeout", "conn_max_age", "conn_health_checks", "atomic_requests", "pool"),
    *("disable_server_side_cursors", "server_side_binding", "isolation_level", "currentschema"),
    *("schema", "connection_limit", "pool_timeout", "socket_timeout", "pgbouncer"),
    *("max_connection_lifetime", "max_idle_connection_lifetime", "supa", "workaround"),
}
_RENAMED = {"ssl": "sslmode", "database": "dbname", "timeout": "connect_timeout"}
_SSL_MODES = {
    **dict.fromkeys(("true", "1", "on", "no-verify"), "require"),
    **dict.fromkeys(("false", "0", "off"), "disable"),
    **{"verify_ca": "verify-ca", "verify_full": "verify-full"},
}
# Leaving these out would change who connects, or how safely.
_REMEDIES = {
    "sslaccept": "use sslmode=verify-full, with sslrootcert",
    "sslidentity": "use sslcert and sslkey",
    "assume_role": "use options=-c%20role%3DNAME",
}


def to_libpq(dsn: str) -> str:
    """Anything that is not such a URL is returned as it is, for libpq to judge."""
    if not (url := _URL.fullmatch(dsn)):
        return dsn
    login = ":".join(_requote(part) for part in url.group("user", "password") if part is not None)
    given = [pair.partition("=") for pair in (url["query"] or "").split("&") if pair]
    if not all(equals and re.fullmatch(r"[\w.%-]{1,63}", name) for name, equals, _ in given):
        return dsn
    parameters = _translate([(unquote(name), value) for name, _, value in given])
    query = "&".join(f"{name}={value}" for name, value in parameters.items())
    return f"postgresql://{login and f'{login}@'}{url['address']}{query and f'?{query}'}"


def _requote(text: str, safe: str = "") -> str:
    """Percent-encodes what is not yet, such as a space or a lone percent sign."""
    return quote(unquote(text, errors="surrogateescape"), safe, errors="surrogateescape")


def _translate(given: list[tuple[str, str]]) -> dict[str, str]:
    parameters = {}
    for name, value in given:
        keyword = _RENAMED.get(name, name)
        if keyword == "sslmode":
            value = _SSL_MODES.get(value.lower(), value)
        elif keyword == "options" and re.search(r"-c\+|\+-", value):
            value = quote(unquote_plus(value))  # libpq would not read a plus as a space
        if keyword in _LIBPQ_KEYWORDS:
            parameters[keyword] = _requote(value)
        elif name.lower() not in _IGNORED and (name, value) != (
            "sslaccept",
            "accept_invalid_certs",
        ):
            raise _unknown(name, given)

    # SQLAlchemy writes several hosts as host=one:5432&host=two:5433.
    hosts = [unquote(value) for name, value in given if name == "host"]
    addresses = [re.fullmatch(r"([^:,]+)(?::(\d+))?", host) for host in hosts]
    if hosts and all(addresses):
        parameters["host"] = quote(",".join(each[1] for each in addresses if each))
        if (ports := ",".join(each[2] or "" for each in addresses if each)).strip(","):
            parameters["port"] = ports
    return parameters


def _unknown(name: str, given: list[tuple[str, str]]) -> InvalidInput:
    if any("@" in value for _, value in given):  # the name may be a piece of a password
        return InvalidInput(
            "the DSN has a parameter that libpq does not know, or a password whose special"
            " characters are not percent-encoded"
        )
    remedy = _REMEDIES.get(name, "remove it, or set QUEUETY_DSN to a URL without it")
    return InvalidInput(f"the DSN has the parameter {name!r}, which libpq does not know; {remedy}")
