"""Checks on single values. Each `to_` function returns its value, or refuses it as `what`."""

import difflib
import reprlib
from collections.abc import Collection
from datetime import timedelta
from typing import Any, NoReturn

from queuety_pg.values.errors import InvalidInput

Duration = float | timedelta

_CENTURY = 3_155_760_000


def refuse(what: str, expected: str, value: object) -> NoReturn:
    raise InvalidInput(f"{what} must be {expected}, got {reprlib.repr(value)}")


def refuse_unknown(
    what: str, name: object, known: Collection[str], example: str | None = None
) -> NoReturn:
    """`example` stands in for the known names, where they are too many to list."""
    if close := difflib.get_close_matches(str(name), known, n=1):
        hint = f"did you mean {close[0]!r}?"
    elif example:
        hint = f"expected a name such as {example}"
    else:
        hint = f"expected one of {', '.join(known)}" if known else "none is defined"
    raise InvalidInput(f"unknown {what} {reprlib.repr(name)}; {hint}")


def to_name(what: str, value: object) -> str:
    try:
        if isinstance(value, str) and 1 <= len(value.encode()) <= 255 and "\0" not in value:
            return str.__str__(value)
    except UnicodeEncodeError:
        refuse(what, "text without lone surrogates", value)
    refuse(what, "text of 1 to 255 bytes, without NUL", value)


def to_optional_name(what: str, value: object) -> str | None:
    return None if value is None else to_name(what, value)


def to_count(what: str, value: object, lowest: int = 1, highest: int = 1_000_000_000) -> int:
    if type(value) is int and lowest <= value <= highest:  # the usual case, kept quick
        return value
    # Data frames export 2 as 2.0. From 2**53 on, a float may stand for a neighbouring id.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if isinstance(value, int) and not isinstance(value, bool) and lowest <= value <= highest:
        return int(value)
    refuse(what, f"a whole number from {lowest} to {highest}", value)


def to_id(what: str, value: object, lowest: int = 1) -> int:
    return to_count(what, value, lowest, 2**63 - 1)


def to_seconds(what: str, value: object, lowest: float = 0) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if is_between(seconds, lowest, _CENTURY):
        return plain_number(seconds)
    refuse(what, f"seconds or a timedelta, from {lowest} s to 100 years", value)


def to_span(what: str, value: object) -> float:
    """A duration that may not be zero."""
    return to_seconds(what, value, lowest=0.001)


def plain_number(number: Any) -> float:
    """Without its subclass, such as NumPy's float64, which the JSON encoder would not take."""
    return int(number) if isinstance(number, int) else float(number)


def is_between(value: object, lowest: float, highest: float) -> bool:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return is_number and lowest <= value <= highest  # type: ignore[operator]
