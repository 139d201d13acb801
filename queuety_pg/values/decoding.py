"""JSON on its way back to a handler."""

from pathlib import PurePath
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from queuety_pg.values.models import is_model

T = TypeVar("T")


def decode_as(cls: type[T], data: msgspec.Raw) -> T:
    return msgspec.json.decode(data, type=cls, dec_hook=_revive)


def _revive(annotation: Any, value: Any) -> Any:
    """Makes the types that the encoder takes and msgspec does not know."""
    cls = get_origin(annotation) or annotation
    if is_model(cls):
        # A model writes its fields by name, and by default would read them only by alias.
        return cls.model_validate_json(msgspec.json.encode(value), by_name=True)
    if issubclass(cls, PurePath):
        return cls(value)
    for base in (str, int, float, dict, list, tuple):
        if issubclass(cls, base):
            arguments = get_args(annotation)
            plain: Any = base[arguments] if arguments else base  # type: ignore[index]
            return cls(decode_as(plain, msgspec.Raw(msgspec.json.encode(value))))
    return value  # msgspec refuses it, unless it is of that class


# Numbers keep their digits, but jsonb has no negative zero.
_decode_exactly = msgspec.json.Decoder(
    float_hook=lambda number: msgspec.Raw("0.0" if number == "-0.0" else number)
).decode


def as_stored(encoded: msgspec.Raw) -> msgspec.Raw:
    """An encoded value as jsonb would give it back."""
    return msgspec.Raw(msgspec.json.encode(_in_stored_order(_decode_exactly(encoded))))


def _in_stored_order(value: Any) -> Any:
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (len(key.encode()), key))
        return {key: _in_stored_order(value[key]) for key in keys}
    return list(map(_in_stored_order, value)) if isinstance(value, list) else value
