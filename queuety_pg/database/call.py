"""A call to a SQL function, described without I/O so that any driver can make it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from psycopg.adapt import PyFormat, Transformer

T = TypeVar("T")
U = TypeVar("U")


@dataclass(slots=True)
class Call(Generic[T]):
    """One SQL expression. Its values go as text, and its result comes back as JSON text, since
    drivers agree on no other type. So the expression casts each %s that is not text."""

    expression: str
    values: Sequence[object] = ()  # text, numbers, booleans and None
    returns: type[T] | Any = Any

    @property
    def parameters(self) -> list[str | None]:
        return [v if v is None or isinstance(v, str) else _as_text(v) for v in self.values]

    @property
    def sql(self) -> str:
        """For a caller's connection, whose driver may take a parameter's type from its cast."""
        return f"SELECT pg_catalog.to_json({self.expression.replace('%s', '%s::text')})::text"

    @property
    def standalone_sql(self) -> str:
        """For our own connections: one round trip that needs no state in the session, so that it
        works through a pooler and whatever the database's default isolation level."""
        select = f"SELECT pg_catalog.to_json({self.expression})::text"
        return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {select}"

    def returning(self, returns: type[U]) -> "Call[U]":
        return Call(self.expression, self.values, returns)

    def decode(self, text: str | bytes | None) -> T:
        return msgspec.json.decode(text or "null", type=self.returns)


def _as_text(value: object) -> str:
    return str(value) if type(value) is int else json.dumps(value)  # str is much quicker


def int_array(numbers: Sequence[int]) -> str:
    """An array literal. psycopg would take a microsecond for each element."""
    return "{" + msgspec.json.encode(numbers).decode()[1:-1] + "}"


def text_array(names: list[str] | None) -> str | None:
    if names is None:
        return None
    return bytes(Transformer().get_dumper(names, PyFormat.TEXT).dump(names) or b"").decode()
