"""Dispatch options and handler settings, checked and put in the form that the SQL takes.

The database checks them again. Refusing here first leaves the caller's transaction usable.
"""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, TypedDict

from queuety_pg.values.checks import (
    Duration,
    is_between,
    plain_number,
    refuse,
    refuse_unknown,
    to_count,
    to_id,
    to_name,
    to_seconds,
    to_span,
)
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.records import Priority

Backoff = str | Sequence[Duration]
OnBurial = Literal["hold", "continue"]

_STRATEGIES = ("exponential", "linear", "fixed")


class HandlerSettings(TypedDict, total=False):
    queue: str | None
    priority: int | None
    max_attempts: int | None
    backoff: Backoff | None
    jitter: float | None
    timeout: Duration | None
    rate_limit: tuple[int, Duration] | None
    rate_key: str | None
    rate_cost: int | None
    concurrency_group: str | None
    concurrency_limit: int | None
    cost_units: int | None
    expires_in: Duration | None


class DispatchOptions(HandlerSettings, total=False):
    delay: Duration | None
    run_at: datetime | None
    unique: bool | None
    unique_key: str | None
    replace: bool | None
    after: int | Sequence[int] | None
    order_key: str | None
    on_burial: OnBurial | None
    expires_at: datetime | None


SETTING_NAMES = tuple(HandlerSettings.__annotations__)


def to_backoff(what: str, value: object) -> str | list[float]:
    if isinstance(value, str):
        if value in _STRATEGIES:
            return str.__str__(value)
        try:
            return [to_seconds(what, float(step)) for step in value.split(",")]
        except ValueError:
            pass
    elif isinstance(value, Sequence):
        if value:
            return [to_seconds(f"each step of {what}", step) for step in value]
    elif isinstance(value, int | float | timedelta):
        return [to_seconds(what, value)]
    refuse(what, f"{', '.join(_STRATEGIES)} or a list of seconds such as 10,30,60", value)


def _to_fraction(what: str, value: object) -> object:
    if not is_between(value, 0, 1):
        refuse(what, "a fraction from 0 to 1", value)
    return plain_number(value)


def _to_flag(what: str, value: object) -> bool:
    return value if isinstance(value, bool) else refuse(what, "True or False", value)


def to_on_burial(what: str, value: object) -> str:
    if isinstance(value, str) and value in ("hold", "continue"):
        return str.__str__(value)
    refuse(what, "hold or continue", value)


def _to_time(what: str, value: object) -> str:
    try:
        time = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        time = None
    if not isinstance(time, datetime) or time.utcoffset() is None:
        refuse(what, "a datetime with a time zone, not a naive one", value)
    if not 1 < time.year < 9999:
        refuse(what, "in the years 2 to 9998", value)
    return time.astimezone(UTC).isoformat()


def _to_ids(what: str, value: object) -> list[int]:
    is_several = isinstance(value, Collection) and not isinstance(value, str | bytes)
    return [to_id(what, job_id) for job_id in (value if is_several else [value])]  # type: ignore[attr-defined]


_CONVERTERS: dict[str, Callable[[str, object], Any]] = {
    "queue": to_name,
    "priority": lambda what, value: to_count(
        what, value, Priority.LOW.value, Priority.URGENT.value
    ),
    "delay": to_seconds,
    "run_at": _to_time,
    "max_attempts": to_count,
    "backoff": to_backoff,
    "jitter": _to_fraction,
    "timeout": to_span,
    "unique": _to_flag,
    "is_unique": _to_flag,
    "unique_key": to_name,
    "replace": _to_flag,
    "after": _to_ids,
    "rate_limit": to_count,
    "rate_window": to_span,
    "rate_key": to_name,
    "rate_cost": to_count,
    "concurrency_group": to_name,
    "concurrency_limit": to_count,
    "cost_units": to_count,
    "order_key": to_name,
    "on_burial": to_on_burial,
    "expires_in": to_span,
    "expires_at": _to_time,
    "catch": to_name,
}


def encode_options(options: Mapping[str, Any], skipping: Container[str] = ()) -> dict[str, Any]:
    """Accepts the SQL spellings too: `is_unique`, and `rate_limit` with `rate_window`."""
    given = options
    if isinstance(rate := options.get("rate_limit"), (tuple, list)) and len(rate) == 2:
        given = {**options, "rate_limit": rate[0], "rate_window": rate[1]}

    encoded = {}
    for name, value in given.items():
        if convert := _CONVERTERS.get(name):
            if value is not None:
                encoded["is_unique" if name == "unique" else name] = convert(name, value)
        elif name not in skipping:
            refuse_unknown("option", name, _CONVERTERS)

    if "delay" in encoded and "run_at" in encoded:
        raise InvalidInput("give delay or run_at, not both")
    if "expires_in" in encoded and "expires_at" in encoded:
        raise InvalidInput("give expires_in or expires_at, not both")
    if ("rate_limit" in encoded) != ("rate_window" in encoded):
        refuse("rate_limit", "(max, seconds), or come with rate_window", given.get("rate_limit"))
    if encoded.get("replace") and "unique_key" not in encoded:
        raise InvalidInput("replace needs a unique_key to find the job by")
    if "on_burial" in encoded:
        require_order_key(encoded)
    return encoded


def require_order_key(options: Mapping[str, Any]) -> None:
    """For options that have `on_burial`."""
    if "order_key" not in options:
        raise InvalidInput("on_burial needs an order_key, whose line it holds or leaves")


def check_setting_name(name: str, known: Collection[str] = SETTING_NAMES) -> None:
    if name in ("order_key", "on_burial", "expires_at"):
        raise InvalidInput(f"{name} is not a setting; give it when you dispatch the job")
    if name not in known:
        refuse_unknown("setting", name, known)


def encode_settings(handler: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    try:
        for name in settings:
            check_setting_name(name)
        return encode_options(settings)
    except InvalidInput as error:
        raise InvalidInput(f"handler {handler!r}: {error}") from None
