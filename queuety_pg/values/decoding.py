"""JSON on its way back to a handler."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Any, TypeVar, get_args, get_origin

import msgspec

from queuety_pg.values.models import is_model

T = TypeVar("T")

_PLAIN_TYPES = (str, int, float, dict, list, tuple)


def decode_as(cls: type[T], data: msgspec.Raw) -> T:
    return msgspec.json.decode(data, type=cls, dec_hook=_revive)


def decoder_for(annotation: Any) -> Callable[[msgspec.Raw], Any]:
    """As `decode_as`, for an annotation that is used again and again."""
    return msgspec.json.Decoder(annotation, dec_hook=_revive).decode


def check_decodable(annotation: Any) -> None:
    """Raises TypeError, with the remedy, if no JSON could be decoded as the annotation."""

    def check_class(cls: Any) -> dict[str, Any]:
        cls = get_origin(cls) or cls
        if is_model(cls) or issubclass(cls, (PurePath, *_PLAIN_TYPES)):
            return {"type": "object"}
        if any(issubclass(plain, cls) for plain in _PLAIN_TYPES):  # such as `object` or Iterable
            return {"type": "object"}
        raise TypeError(
            f"a {cls.__qualname__} cannot be made from JSON; pass something to look it up by, or"
            " a dataclass or a Pydantic model"
        )

    try:
        decoder_for(annotation)
    except TypeError as error:
        raise TypeError(
            f"{error}; choose one type, or put the union in a field of a Pydantic model"
        ) from None
    # The schema is of no use, but making it calls the hook for each class that msgspec lacks.
    msgspec.json.schema(annotation, schema_hook=check_class)


def convert_as(annotation: Any, value: Any) -> Any:
    """The value as the annotation has it, without the way through JSON.

    That way hides some mistakes: bytes would pass for a `str`, as base64, and some text for bytes.
    """

    def keep_or_revive(part_annotation: Any, part: Any) -> Any:
        is_own = isinstance(part, get_origin(part_annotation) or part_annotation)
        return part if is_own else _revive(part_annotation, part)

    return msgspec.convert(
        value,
        annotation,
        builtin_types=(bytes, bytearray),
        from_attributes=True,
        dec_hook=keep_or_revive,
    )


def _revive(annotation: Any, value: Any) -> Any:
    """Makes the types that the encoder takes and msgspec does not know."""
    cls = get_origin(annotation) or annotation
    if is_model(cls):
        # A model writes its fields by name, and by default would read them only by alias.
        return cls.model_validate_json(msgspec.json.encode(value), by_name=True)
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
