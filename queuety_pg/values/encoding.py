"""Python values as JSON that jsonb accepts, and gives back equal."""

import dataclasses
import math
import re
import reprlib
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from queuety_pg.values.models import concealed_parts, dump_model, is_model

MAX_DEPTH = 100
MAX_DIGITS = 4300  # Python reads no longer integer, by default. The sign counts too.
UNSTORABLE = re.compile("[\0\ud800-\udfff]")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_EXPONENT = re.compile(rb"e[+-]?\d+(?:[,\]}]|$)")
_INTEGERS = range(1 - 10 ** (MAX_DIGITS - 1), 10**MAX_DIGITS)


class Fault(NamedTuple):
    """A part of a value that cannot be stored as it is."""

    what: str
    remedy: str
    is_collision: bool = False


def encode(value: object, on_fault: Callable[[Fault], None]) -> bytes:
    """If `on_fault` returns rather than raises, the part is replaced by the nearest that fits."""
    try:
        data = _encode(value)
        # Walking a value in Python is slow, so plain data that reads back equal is spared it.
        if not _needs_a_closer_look(data) and _decode(data) == value:
            return data
    except Exception:
        pass  # the walk finds out which part is at fault
    return _encode(_Walk(on_fault).convert(value))


def _needs_a_closer_look(data: bytes) -> bool:
    return (
        data.find(b"\\u0000") >= 0
        or _EXPONENT.search(data) is not None
        or (len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH)
    )


def size_over(limit: int, data: bytes) -> int | None:
    """The size of what `encode` wrote, as PostgreSQL measures it, if that is over the limit."""
    if len(data) <= limit // 2:
        return None
    # PostgreSQL's text has a space after each comma and colon.
    size = len(msgspec.json.format(data, indent=0))
    return size if size > limit else None


class _Number(str):
    """A number inside a `msgspec.Raw`, which may have more digits than a float keeps."""


_decode_raw = msgspec.json.Decoder(float_hook=_Number).decode


def _in_full(number: str) -> msgspec.Raw:
    """jsonb drops a number's exponent, so only a decimal point brings 1e16 back as a float."""
    digits = f"{Decimal(number):f}"
    return msgspec.Raw(digits if "." in digits else f"{digits}.0")


class _Walk:
    """Rebuilds a value from JSON's own types."""

    def __init__(self, on_fault: Callable[[Fault], None]) -> None:
        self._on_fault = on_fault
        self._enclosing: set[int] = set()

    def convert(self, value: Any) -> Any:
        kind = type(value)
        if kind is str:
            return value if value.isascii() and "\0" not in value else self._text(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if -(2**63) < value < 2**63 else self._long_integer(value)
        if kind is float:
            return value if 1e-4 <= abs(value) < 1e15 or not value else self._far_float(value)
        if kind is _Number:
            return self._number(value)
        if issubclass(kind, _CONTAINERS) or dataclasses.is_dataclass(kind):
            return self._container(value)
        simpler = self._simplify(value)
        if is_model(kind) and isinstance(simpler, dict | list):
            self._check_model(value, simpler)
        return self.convert(simpler)

    def _check_model(self, model: Any, as_json: Any) -> None:
        for part in concealed_parts(dump_model(model, "python"), as_json):
            if isinstance(part, float):
                self._far_float(part)
            else:
                what = f"a secret in {_name_of(model)}, which Pydantic masks"
                self._on_fault(Fault(what, "pass something to look it up by"))

    def _text(self, text: str) -> str:
        if found := UNSTORABLE.search(text):
            what = "NUL" if found[0] == "\0" else "a lone surrogate"
            self._on_fault(Fault(f"text with {what}", f"remove it from {reprlib.repr(text)}"))
            return UNSTORABLE.sub("\ufffd", text)
        return text

    def _long_integer(self, number: int) -> int | str:
        if number in _INTEGERS:
            return number
        self._on_fault(Fault(f"an integer of over {MAX_DIGITS} digits", "send it as text"))
        return hex(number)

    def _far_float(self, number: float) -> msgspec.Raw | None:
        if math.isfinite(number):
            return _in_full(repr(number))
        self._on_fault(Fault(f"the float {number}", "JSON has no NaN or infinity, so send None"))
        return None

    def _number(self, number: _Number) -> msgspec.Raw | str:
        exponent = number.lower().partition("e")[2]
        is_short = len(number) <= MAX_DIGITS and len(exponent.lstrip("+-0")) <= 3
        if is_short and math.isfinite(float(number)):
            return _in_full(number)
        self._on_fault(Fault("a number that no float can hold", "send it as text"))
        return str(number)

    def _container(self, value: Any) -> Any:
        if len(self._enclosing) >= MAX_DEPTH or id(value) in self._enclosing:
            what = f"a value that is nested deeper than {MAX_DEPTH} levels, or contains itself"
            self._on_fault(Fault(what, "flatten it"))
            return "[nested too deeply]"
        self._enclosing.add(id(value))
        try:
            if isinstance(value, dict):
                return self._object(value)
            if isinstance(value, _CONTAINERS):
                return list(map(self.convert, value))
            return self._object(_fields_of(value))
        finally:
            self._enclosing.remove(id(value))

    def _object(self, value: dict[Any, Any]) -> dict[str, Any]:
        converted = {}
        # A multi-valued dict, such as Django's QueryDict, leaves values out of its own items().
        for key, part in dict.items(value):
            name = self.convert(key) if type(key) is str else self._key(key)
            if name in converted:
                what = f"two keys that are both written as {reprlib.repr(name)}"
                self._on_fault(Fault(what, "only the last is kept", is_collision=True))
            converted[name] = self.convert(part)
        return converted

    def _key(self, key: Any) -> str:
        plain = key if type(key) is float and math.isfinite(key) else self.convert(key)
        if isinstance(plain, list | dict):
            self._on_fault(Fault(f"a key of type {_name_of(key)}", "use text or numbers as keys"))
            return self._text(_text_of(key))
        return plain if isinstance(plain, str) else _encode(plain).decode()

    def _simplify(self, value: Any) -> Any:
        """One step towards JSON's types, or else the value's text."""
        try:
            return _simpler(value)
        except Exception as error:
            remedy = "convert it first" if isinstance(error, TypeError) else _text_of(error)
        self._on_fault(Fault(f"an object of type {_name_of(value)}", remedy))
        return _text_of(value)


_CONTAINERS = (dict, list, tuple, set, frozenset)


def _simpler(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, _Number):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, msgspec.Raw):
        return _decode_raw(value)
    if is_model(type(value)):
        return dump_model(value, "json")

    def simplify_part(part: Any) -> Any:
        if part is value:
            raise TypeError
        return _simpler(part)

    # msgspec knows dates and times, UUID, Decimal, bytes, its own structs and attrs classes.
    return msgspec.to_builtins(value, enc_hook=simplify_part)


def _fields_of(value: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(value))
    parts = ((name, getattr(value, name, msgspec.UNSET)) for name in names)
    return {name: part for name, part in parts if part is not msgspec.UNSET}


def _name_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _text_of(value: object) -> str:
    if isinstance(value, msgspec.Raw):
        return bytes(value).decode(errors="replace")
    try:
        return str.__str__(repr(value))
    except Exception:
        return object.__repr__(value)
