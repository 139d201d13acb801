"""JSON on its way back to a handler."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from queuety_pg.values.models import is_model, validate_model
from queuety_pg.values.payloads import encode_payload

T = TypeVar("T")

_PLAIN_TYPES = (str, int, float, dict, list, tuple)


def decode_as(cls: type[T], data: msgspec.Raw) -> T:
    return msgspec.json.decode(data, type=cls, dec_hook=_revive)


def decoder_for(annotation: Any) -> Callable[[msgspec.Raw], Any]:
    """As `decode_as`, for an annotation that is used again and again."""
    return msgspec.json.Decoder(annotation, dec_hook=_revive).decode


class _Undecodable(TypeError):
    pass


def check_decodable(annotation: Any) -> None:
    """Raises TypeError, with the remedy, if no JSON could be decoded as the annotation."""

    def check_class(cls: Any) -> dict[str, Any]:
        cls = get_origin(cls) or cls
        is_pydantics = cls.__module__.startswith(("pydantic.", "pydantic_core."))
        if is_pydantics and (cls.__name__ == "BaseModel" or not is_model(cls)):
            raise _Undecodable(f"{cls.__name__} works only as part of a model class of your own")
        is_wide = any(issubclass(plain, cls) for plain in _PLAIN_TYPES)  # as `object` or Iterable
        if not (is_wide or is_model(cls) or issubclass(cls, (PurePath, *_PLAIN_TYPES))):
            raise _Undecodable(
                f"a {cls.__qualname__} cannot be made from JSON; pass something to look it up by,"
                " or a dataclass or a Pydantic model"
            )
        return {"type": "object"}

    try:
        decoder_for(annotation)
    except TypeError as error:
        raise TypeError(
            f"{error}; choose one type, or put the union in a field of a Pydantic model"
        ) from None
    try:
        # The schema is of no use, but making it calls the hook for each class that msgspec lacks.
        msgspec.json.schema(annotation, schema_hook=check_class)
    except _Undecodable:
        raise
    except TypeError:
        pass  # a field's default that only a schema would have to encode


def check_type(value: Any, annotation: Any) -> None:
    """Raises msgspec.ValidationError for a value that fits only once it has become JSON.

    There, bytes would pass for a `str`, as base64, and some text for bytes.
    """
    msgspec.convert(
        value,
        annotation,
        builtin_types=(bytes, bytearray),
        from_attributes=True,
        dec_hook=lambda cls, part: decode_as(cls, encode_payload(part)),
    )


def _revive(annotation: Any, value: Any) -> Any:
    """Makes the types that the encoder takes and msgspec does not know."""
    cls = get_origin(annotation) or annotation
    if is_model(cls):
        return validate_model(cls, msgspec.json.encode(value))
    if issubclass(cls, PurePath):
        return cls(value)
    for base in _PLAIN_TYPES:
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
