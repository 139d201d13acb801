"""A job class's fields as a payload, and back."""

import dataclasses
import functools
from typing import TypeVar

import msgspec

from queuety_pg.handlers.losses import missing_keys
from queuety_pg.values.decoding import decode_as
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.payloads import encode_payload
from queuety_pg.values.warning import warn

T = TypeVar("T")


def decode_job(cls: type[T], payload: msgspec.Raw) -> T:
    try:
        return decode_as(cls, payload) if dataclasses.is_dataclass(cls) else cls()
    except (msgspec.DecodeError, TypeError, NameError) as error:
        raise InvalidInput(f"the payload does not fit {cls.__qualname__}: {error}") from None


def encode_job(job: object) -> msgspec.Raw:
    """The job's fields as a payload, if a worker could make a job of that."""
    cls = type(job)
    if not dataclasses.is_dataclass(cls):
        if cls.__init__ is not object.__init__ or getattr(job, "__dict__", None):
            raise InvalidInput(f"{cls.__qualname__} has data but no fields; make it a @dataclass")
        return encode_payload({})
    payload = encode_payload(job)
    for lost in _losses(job, payload, decode_job(cls, payload)):
        warn(
            f"a worker will get {cls.__qualname__} without {lost}; declare it as a field, and"
            " annotate each field with its value's own class"
        )
    return payload


def _losses(job: object, payload: msgspec.Raw, arrived: object) -> set[str]:
    """Attributes that are no fields, and the fields that a value has beyond its annotation's."""
    extra = getattr(job, "__dict__", {}).keys() - getattr(arrived, "__dict__", {}).keys()
    lost = {
        name
        for name in extra
        if not name.startswith("_")
        and not isinstance(getattr(type(job), name, None), functools.cached_property)
    }
    if arrived != job:  # which is often harmless, as when a tuple was given for a list
        lost |= missing_keys(payload, arrived)
    return lost
