"""Counts over time, as the bars that the templates draw."""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any


@dataclass(frozen=True)
class Period:
    name: str
    bucket_seconds: int
    buckets: int


PERIODS = {
    "15m": Period("15 minutes", 15, 60),
    "1h": Period("hour", 60, 60),
    "24h": Period("24 hours", 1800, 48),
}


@dataclass
class Bar:
    start: datetime
    count: int = 0
    is_estimate: bool = False


@dataclass(frozen=True)
class Series:
    bars: list[Bar]

    @property
    def total(self) -> int:
        return sum(bar.count for bar in self.bars)

    @property
    def is_estimate(self) -> bool:
        return any(bar.is_estimate for bar in self.bars)

    @property
    def ceiling(self) -> int:
        """A round number that no bar exceeds, and whose half is whole."""
        highest = max(bar.count for bar in self.bars)
        steps = (step * 10**power for power in itertools.count() for step in (2, 4, 6, 8, 10))
        return int(next(step for step in steps if step >= highest))


class Activity:
    """The answer of `queuety.dashboard_activity`, by kind of event and by queue."""

    def __init__(self, period: Period, events: dict[str, Any]) -> None:
        self.period = period
        self._since = datetime.fromisoformat(events["since"]).astimezone(UTC)
        self._width = timedelta(seconds=period.bucket_seconds)
        self._rows: dict[tuple[str, str | None], list[dict[str, Any]]] = {}
        for kind in ("completed", "failed"):
            self._rows[kind, None] = events[kind]
            for row in events[kind]:
                self._rows.setdefault((kind, row["queue"]), []).append(row)

    def series(self, kind: str, queue: str | None = None) -> Series:
        bars = [Bar(self._since + n * self._width) for n in range(self.period.buckets)]
        for row in self._rows.get((kind, queue), ()):
            bar = bars[(datetime.fromisoformat(row["start"]) - self._since) // self._width]
            bar.count += row["count"]
            bar.is_estimate |= row["is_estimate"]
        return Series(bars)
