"""When a cron expression ticks."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from queuety_pg.values.checks import refuse_unknown
from queuety_pg.values.errors import InvalidInput


def to_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        refuse_unknown("timezone", name, available_timezones(), example="Europe/Berlin")


def next_tick(cron: str, timezone: str, after: datetime) -> datetime:
    try:
        for tick in CronSim(cron, after.astimezone(to_zone(timezone))):
            # In the hour that a clock change repeats, cronsim offers its first pass again.
            if tick.astimezone(UTC) > after:
                return tick.astimezone(UTC)
    except CronSimError as error:
        raise InvalidInput(
            f"cron {cron!r} is not valid ({str(error).lower()}); expected minute, hour, day of"
            " month, month and day of week, such as '30 9 * * mon-fri'"
        ) from None
    raise InvalidInput(f"cron {cron!r} never ticks; check its day and month")
