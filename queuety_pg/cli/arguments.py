"""Kinds of value that several commands take."""

import re
from typing import Any

import click
import msgspec

from queuety_pg.values.records import Priority

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_UNITS |= {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}

JOB_ID = click.IntRange(1, 2**63 - 1)


def seconds(text: str | float) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([a-z]*?)s?", str(text).strip())
    if not match or match[2] not in _UNITS or str(text).endswith("ms"):
        raise ValueError(f"expected seconds, or a number with s, m, h, d or w, got {text!r}")
    return float(match[1]) * _UNITS[match[2]]


def json_value(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(f"{error}; expected JSON such as '{{\"id\": 7}}'") from None


def json_text(text: str) -> msgspec.Raw | None:
    """It stays JSON, so that its numbers keep all of their digits."""
    return None if json_value(text) is None else msgspec.Raw(text)


def json_payload(text: str) -> msgspec.Raw:
    """For a flag where null, which a tool such as jq prints for a missing key, must not pass."""
    if (payload := json_text(text)) is None:
        raise ValueError("it is null; expected JSON such as '{\"id\": 7}'")
    return payload


def search_text(text: str) -> str:
    """It keeps its spaces. Without them, an action could match more jobs than were meant."""
    if not text.strip():
        raise ValueError("it is empty")
    return text


def priority(text: str) -> Priority:
    for level in Priority:
        if text.upper() in (level.name, str(level.value)):
            return level
    raise ValueError(f"expected low, normal, high, urgent or 0 to 3, got {text!r}")
