"""Data that a value has, and that its annotation would leave behind on the way to a worker."""

from collections.abc import Iterator
from typing import Any

import msgspec

from queuety_pg.values.payloads import encode_payload


def missing_keys(sent: msgspec.Raw, arrived: object) -> set[str]:
    """The paths of the keys that were sent, and that the decoded value no longer has."""
    return set(_missing_keys(*map(msgspec.json.decode, (sent, encode_payload(arrived)))))


def _missing_keys(sent: Any, kept: Any, path: str = "") -> Iterator[str]:
    if isinstance(sent, dict) and isinstance(kept, dict) and len(sent) >= len(kept):
        for key, part in sent.items():
            if key in kept:
                yield from _missing_keys(part, kept[key], f"{path}{key}.")
            elif len(sent) > len(kept):  # otherwise it is only spelt in another way
                yield f"{path}{key}"
    elif isinstance(sent, list) and isinstance(kept, list):
        for part, counterpart in zip(sent, kept, strict=False):
            yield from _missing_keys(part, counterpart, path)
