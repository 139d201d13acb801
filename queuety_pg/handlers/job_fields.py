"""A job class's fields as a payload, and back."""

import dataclasses
import functools
from typing import TypeVar

import msgspec

from queuety_pg.values.changes import changes_in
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
    arrived = decode_job(cls, payload)
    for name in _lost_attributes(job, arrived):
        warn(f"a worker's {cls.__qualname__} will get no {name}; declare it as a field")
    for change in changes_in(job, arrived):
        warn(f"a worker's {cls.__qualname__} will get {change}")
    return payload


def _lost_attributes(job: object, arrived: object) -> list[str]:
    extra = getattr(job, "__dict__", {}).keys() - getattr(arrived, "__dict__", {}).keys()
    return [
        name
        for name in extra
        if not name.startswith("_")
        and not isinstance(getattr(type(job), name, None), functools.cached_property)
    ]
