"""The limit on the size of one call, whose jobs go to the database as a single jsonb value."""

from collections.abc import Sequence
from typing import Any

import msgspec

from queuety_pg.values.errors import InvalidInput

MAX_CALL_BYTES = 2**28 - 1  # PostgreSQL's limit on jsonb

# jsonb gives each key and value an entry of 4 bytes, and pads numbers and containers by up to 3.
_ENTRY = 4
_CONTAINER = _ENTRY + 3 + 4
_NUMBER = _ENTRY + 3 + 8


def check_call_size(items: Sequence[Any], text: str) -> None:
    """`text` is the items as JSON. Measuring them is slow, so two rough bounds come first."""
    if len(text) * _NUMBER <= MAX_CALL_BYTES:
        return
    size = len(text) if text.isascii() else len(text.encode())
    most_values = text.count(",") + text.count("[") + text.count("{") + 1
    if size + text.count(":") + most_values * (_NUMBER + 2) <= MAX_CALL_BYTES:
        return
    if size > MAX_CALL_BYTES or _is_too_large_as_jsonb(items):
        raise InvalidInput(
            f"a call takes at most 256 MiB, as JSON and as jsonb, and these {len(items):,} jobs"
            " are more; split the list, or store the data and pass its id"
        )


def _is_too_large_as_jsonb(items: Sequence[Any]) -> bool:
    size = _CONTAINER
    for item in items:
        size += _jsonb_size(msgspec.json.decode(msgspec.json.encode(item)))
        if size > MAX_CALL_BYTES:
            return True
    return False


def _jsonb_size(value: Any) -> int:
    """Never less than the real size, and at most a few bytes more for each value."""
    if isinstance(value, str):
        return _ENTRY + len(value.encode())
    if isinstance(value, dict):
        return _CONTAINER + sum(map(_jsonb_size, (*value, *value.values())))
    if isinstance(value, list):
        return _CONTAINER + sum(map(_jsonb_size, value))
    if value is None or isinstance(value, bool):
        return _ENTRY
    return _NUMBER + len(repr(value)) // 2 + 2  # two bytes for every four digits
