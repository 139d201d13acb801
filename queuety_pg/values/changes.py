"""How a value differs after its way through JSON and its annotation.

Job classes, tasks' arguments and tasks' results all warn of these changes. They name no value,
since one might be a secret.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from queuety_pg.values.models import is_model

# Giving one of these where the annotation has a richer type, as text for a UUID, loses nothing.
_PLAIN_TYPES = (str, int, float, list, tuple, dict)
_ANNOTATE = "annotate it with its value's own class"


def changes_in(sent: Any, arrived: Any, path: str = "") -> list[str]:
    """Up to three, each to follow the words "will get", with its remedy."""
    return list(dict.fromkeys(itertools.islice(_changes(sent, arrived, path), 3)))


def lost_part(sent: Any, arrived: Any, path: str) -> str | None:
    """The first change that leaves something out, rather than give it as another type."""
    return next((each for each in _changes(sent, arrived, path) if isinstance(each, _Loss)), None)


class _Loss(str):
    pass


def _changes(sent: Any, arrived: Any, path: str) -> Iterator[str]:
    if sent == arrived:
        return
    before, after = _parts_of(sent), _parts_of(arrived)
    is_converted = type(sent) is not type(arrived)
    if before is not None and after is not None and (_is_record(arrived) or not _is_record(sent)):
        for key, part in before.items():
            inner = f"{path}.{key}".lstrip(".") if _is_record(sent) else f"{path}[...]"
            if key in after:
                yield from _changes(part, after[key], inner)
            elif _is_record(sent):
                yield _Loss(f"no {inner}; annotate what holds it with its value's own class")
            elif isinstance(sent, dict) and not isinstance(key, str):
                yield f"{path} with its keys as text; annotate them with their own class"
            elif len(before) > len(after):  # otherwise the key is only spelt in another way
                yield _Loss(f"{path} without some of its items; {_ANNOTATE}")
    elif is_converted and (not isinstance(sent, _PLAIN_TYPES) or isinstance(arrived, bytes)):
        yield f"{path} as {type(arrived).__name__}, not {type(sent).__name__}; {_ANNOTATE}"
    elif not is_converted and _is_comparable(sent):
        yield (
            f"{path} with another value; it is made anew from JSON, so check that its class writes"
            " it out, and that no validator or __post_init__ changes it a second time"
        )


def _is_comparable(value: Any) -> bool:
    """False for NaN, and for an object that equals only itself."""
    return bool(value == value and type(value).__eq__.__qualname__ != "object.__eq__")


def _is_record(value: Any) -> bool:
    kind = type(value)
    return dataclasses.is_dataclass(kind) or is_model(kind) or issubclass(kind, msgspec.Struct)


def _parts_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if is_model(type(value)):
        fields = {name: vars(value).get(name) for name in type(value).model_fields}
        return fields | (value.model_extra or {})
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(type(value)):
        compared = (field.name for field in dataclasses.fields(value) if field.compare)
        return {name: getattr(value, name, None) for name in compared}
    return None
