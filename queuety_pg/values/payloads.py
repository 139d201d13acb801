"""Payloads and text on their way into the database."""

import msgspec

from queuety_pg.values.encoding import UNSTORABLE, Fault, encode, size_over
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.warning import warn

MAX_BYTES = 8 * 1024 * 1024

_encode = msgspec.json.Encoder().encode


def to_json(value: object) -> str:
    return _encode(value).decode()


def encode_payload(payload: object) -> msgspec.Raw:
    """The payload as JSON, unless PostgreSQL would refuse it or it would come back changed."""
    data = encode(payload, _refuse)
    if size := size_over(MAX_BYTES, data):
        raise InvalidInput(
            f"payload must be at most 8 MiB, got {size} bytes; store the data and pass its id"
        )
    return msgspec.Raw(data)


def _refuse(fault: Fault) -> None:
    if not fault.is_collision:
        raise InvalidInput(
            f"payload cannot be written as JSON: it has {fault.what}; {fault.remedy}"
        )
    # json.dumps takes such keys, and so a program may rely on them.
    warn(f"a payload has {fault.what}; {fault.remedy}")


def clean_text(text: str, limit: int) -> str:
    """Text that PostgreSQL can store, with its middle left out if it is over the limit."""
    if len(text) > limit:
        half = limit // 2 - 30
        text = f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
    return text if text.isascii() and "\0" not in text else UNSTORABLE.sub("\ufffd", text)
