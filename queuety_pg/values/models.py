"""Pydantic 2 models. Pydantic is optional, so it is never imported."""

import math
from collections.abc import Iterator
from typing import Any

_MASK = "**********"


def is_model(cls: object) -> bool:
    return hasattr(cls, "__pydantic_serializer__") and hasattr(cls, "model_dump")


def dump_model(model: Any, mode: str) -> Any:
    """In the form that it validates again: without computed fields, and with Json[...] as text."""
    return model.model_dump(mode=mode, round_trip=True)


def validate_model(cls: Any, data: bytes) -> Any:
    """A model writes its fields by name, and a dispatch from SQL may use their aliases. Both are
    read, unless an alias is another field's name."""
    fields = cls.model_fields
    is_ambiguous = not cls.model_config.get("serialize_by_alias") and any(
        field.alias in fields and field.alias != name for name, field in fields.items()
    )
    return cls.model_validate_json(data, by_name=True, by_alias=not is_ambiguous)


def concealed_parts(plain: Any, as_json: Any) -> Iterator[Any]:
    """The parts of a model's dump that its JSON replaces without a word: secrets, and NaN."""
    if isinstance(plain, dict) and isinstance(as_json, dict):
        plain, as_json = list(plain.values()), list(as_json.values())
    if isinstance(plain, list | tuple | set | frozenset) and isinstance(as_json, list):
        for part, written in zip(plain, as_json, strict=False):
            yield from concealed_parts(part, written)
    elif (as_json == _MASK and hasattr(plain, "get_secret_value")) or (
        as_json is None and isinstance(plain, float) and not math.isfinite(plain)
    ):
        yield plain
