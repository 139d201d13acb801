"""How values become the arguments of a call."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from queuety_pg.values.checks import to_id, to_optional_name

Row = dict[str, Any]
Ids = Sequence[int]

SECONDS = "make_interval(secs => %s::float8)"


def any_id(value: int) -> int:
    return to_id("id", value, lowest=-(2**63))


def queue_or_all(name: str | None) -> str | None:
    return to_optional_name("queue", name)


def text_literal(utf8: bytes) -> str:
    """Base64 means the same whatever encoding and quoting rules a handler's session has set."""
    data = f"pg_catalog.decode('{b64encode(utf8).decode()}', 'base64')"
    return f"pg_catalog.convert_from({data}, 'UTF8')"
