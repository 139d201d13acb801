"""Numbers, times and JSON as people read them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from markupsafe import Markup

from queuety_pg.logs import printable

_LONGEST_DOCUMENT = 100_000
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))
# Control characters but for line ends and tabs, and the marks that reverse the text after them.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def reveal_controls(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _CONTROLS.sub(lambda control: printable(control[0]), value)
    return value


def number(value: float, is_estimate: bool = False) -> str:
    """An estimate is marked, and loses the digits that mean nothing."""
    return f"~{float(f'{value:.3g}'):,.0f}" if is_estimate else f"{value:,.0f}"


def counted(value: float, noun: str, is_estimate: bool = False) -> str:
    return f"{number(value, is_estimate)} {noun}{'' if value == 1 else 's'}"


def figure(value: float, accuracy: str, noun: str = "") -> str:
    """`accuracy` is "exact", "estimate" or "at least", as in sql/functions/read/sampling.sql."""
    if accuracy != "at least":
        is_estimate = accuracy == "estimate"
        return counted(value, noun, is_estimate) if noun else number(value, is_estimate)
    if not value:
        return f"no {noun}s seen" if noun else "none seen"
    if not noun:
        return f"{number(value)}+"
    return f"at least 1 {noun}" if value == 1 else f"{number(value)}+ {noun}s"


def compact(value: float) -> str:
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def duration(seconds: float, units: int = 2) -> str:
    if 0 < seconds < 0.001:
        return "<1 ms"
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    parts: list[tuple[int, str]] = []
    for name, size in _UNITS:
        count, seconds = divmod(seconds, size)
        if count or parts:
            parts.append((int(count), name))
    return " ".join(f"{count} {name}" for count, name in parts[:units] if count) or "0 s"


def _parse(moment: str) -> datetime | None:
    try:
        return datetime.fromisoformat(moment).astimezone(UTC)
    except (ValueError, OverflowError):  # PostgreSQL's years go further than Python's
        return None


def relative(moment: str, units: int = 1) -> str:
    parsed = _parse(moment)
    if parsed is None:
        return moment
    ahead = (parsed - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "just now"
    # Cutting off what the units cannot show would make 47 hours "1 d".
    smallest = [size for _, size in _UNITS if size <= abs(ahead)][:units][-1]
    span = duration(round(abs(ahead) / smallest) * smallest, units)
    return f"in {span}" if ahead > 0 else f"{span} ago"


def absolute(moment: str) -> str:
    parsed = _parse(moment)
    return f"{parsed:%Y-%m-%d %H:%M:%S} UTC" if parsed else moment


def indented(document: bytes) -> str:
    """JSON text laid out. One that would swamp the page is cut, and says so."""
    if len(document) <= _LONGEST_DOCUMENT:
        return msgspec.json.format(document).decode()
    start = document[:_LONGEST_DOCUMENT].decode(errors="ignore")
    remedy = "`queuety-pg inspect --json` shows it all."
    return f"{start}\n\n… cut here, of {len(document):,} bytes. {remedy}"


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (absolute, compact, counted, duration, figure, indented, number, relative)
}
