"""When a cron expression ticks."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from queuety_pg.values.checks import refuse_unknown
from queuety_pg.values.errors import InvalidInput

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def to_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        refuse_unknown("timezone", name, available_timezones(), example="Europe/Berlin")


def wall_time(moment: datetime, timezone: str) -> str:
    """As a clock in that zone shows it, such as "Sun 2027-01-03 07:00 CET"."""
    try:
        local = moment.astimezone(to_zone(timezone))
    except InvalidInput:  # the database knows a zone that this machine does not
        local = moment.astimezone(UTC)
    return local.strftime("%a %Y-%m-%d %H:%M:%S %Z" if local.second else "%a %Y-%m-%d %H:%M %Z")


def next_tick(cron: str, timezone: str, after: datetime) -> datetime:
    try:
        for tick in _ticks(_expand(cron), after.astimezone(to_zone(timezone))):
            # In the hour that a clock change repeats, its first pass is offered again.
            if tick.astimezone(UTC) > after:
                return tick.astimezone(UTC)
    except CronSimError as error:
        raise InvalidInput(
            f"cron {cron!r} is not valid ({str(error).lower()}); expected minute, hour, day of"
            " month, month and day of week, such as '30 9 * * mon-fri'"
        ) from None
    raise InvalidInput(f"cron {cron!r} never ticks; check its day and month")


def _expand(cron: str) -> str:
    if not (macro := cron.strip().lower()).startswith("@"):
        return cron
    return _MACROS.get(macro) or refuse_unknown("cron macro", cron, _MACROS)


def _ticks(cron: str, start: datetime) -> Iterator[datetime]:
    """A fixed time of day ticks once a day, whatever the clocks do.

    cronsim sees to that only for five fields, so it is given such an expression without a zone.
    """
    if any(field.startswith("*") for field in cron.split()[-5:-3]):  # the minute and the hour
        yield from CronSim(cron, start)
        return
    for wall_time in CronSim(cron, start.replace(tzinfo=None)):
        tick = wall_time.replace(tzinfo=start.tzinfo, fold=0)
        while tick != tick.astimezone(UTC).astimezone(tick.tzinfo):  # the clocks skipped it
            tick = tick.replace(second=0) + timedelta(minutes=1)
        yield tick
