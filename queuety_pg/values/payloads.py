"""Values on their way into jsonb."""

import math
import re
import reprlib
from typing import Any

import msgspec

from queuety_pg.values.errors import InvalidInput

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 100

_encode = msgspec.json.Encoder().encode
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_TOO_DEEP = f"payload is nested deeper than {MAX_DEPTH} levels, or contains itself; flatten it"


def to_json(value: object) -> str:
    return _encode(value).decode()


def encode_payload(payload: object) -> msgspec.Raw:
    """The payload as JSON, unless PostgreSQL would refuse it or it would come back changed."""
    try:
        data = _encode(payload)
        # Walking a payload is slow, so it is done only if the JSON shows a reason: a NaN is written
        # as null, a NUL as \u0000, and deep nesting takes many brackets.
        if data.find(b"null") >= 0 or data.find(b"\\u0000") >= 0 or _may_be_too_deep(data):
            _check(msgspec.to_builtins(payload), depth=1)
    except RecursionError:
        raise InvalidInput(_TOO_DEEP) from None
    except UnicodeEncodeError:
        raise InvalidInput("payload contains a lone surrogate, which is not valid text") from None
    except (TypeError, ValueError, OverflowError) as error:
        if isinstance(error, InvalidInput):
            raise
        raise InvalidInput(f"payload cannot be written as JSON: {error}") from None

    # The limit applies to PostgreSQL's text, which has a space after each comma and colon.
    if (
        len(data) > MAX_BYTES // 2
        and (size := len(msgspec.json.format(data, indent=0))) > MAX_BYTES
    ):
        raise InvalidInput(
            f"payload must be at most 8 MiB, got {size} bytes; store the data and pass its id"
        )
    return msgspec.Raw(data)


def _may_be_too_deep(data: bytes) -> bool:
    return len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH


def _check(value: Any, depth: int) -> None:
    if isinstance(value, dict | list | tuple):
        if depth > MAX_DEPTH:
            raise InvalidInput(_TOO_DEEP)
        for part in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(part, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput(f"payload contains {value}; JSON has no NaN or infinity, so send None")
    elif isinstance(value, str) and "\0" in value:
        raise InvalidInput(f"payload contains NUL, which jsonb cannot store: {reprlib.repr(value)}")


def clean_text(text: str, limit: int) -> str:
    """Text that PostgreSQL can store, with its middle left out if it is over the limit."""
    if len(text) > limit:
        half = limit // 2 - 30
        text = f"{text[:half]} [{len(text) - 2 * half} characters left out] {text[-half:]}"
    return _UNSTORABLE.sub("\ufffd", text)


def encode_anything(value: object, limit: int) -> msgspec.Raw:
    """JSON for a result or a progress report. It refuses nothing, as the job has run by then."""
    try:
        encoded = encode_payload(value)
    except InvalidInput:
        encoded = msgspec.Raw(_encode(_clean(value, 1, limit, set())))
    if len(encoded) > limit:
        return msgspec.Raw(_encode(clean_text(bytes(encoded).decode(), 10_000)))
    return encoded


def _clean(value: Any, depth: int, limit: int, enclosing: set[int]) -> object:
    if isinstance(value, str):
        return clean_text(str.__str__(value), limit // 8)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if depth >= MAX_DEPTH or id(value) in enclosing:
        return "[nested too deeply]"
    inner = (depth + 1, limit, enclosing | {id(value)})
    if isinstance(value, dict):
        return {clean_text(str(key), 1000): _clean(part, *inner) for key, part in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_clean(part, *inner) for part in value]
    try:
        return encode_payload(value)
    except InvalidInput:
        return clean_text(reprlib.repr(value), 1000)
