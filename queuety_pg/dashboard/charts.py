"""Counts over time, as the bars that the templates draw."""

import itertools
from collections import Counter, defaultdict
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
    count: int
    is_estimate: bool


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
        since = datetime.fromisoformat(events["since"]).astimezone(UTC)
        width = timedelta(seconds=period.bucket_seconds)
        self._starts = [since + n * width for n in range(period.buckets)]
        self._counts: defaultdict[tuple[str, str | None], Counter[datetime]] = defaultdict(Counter)
        # For every queue, since the sample of a full bucket may have missed one altogether.
        self._estimated: set[tuple[str, datetime]] = set()
        for kind in ("completed", "failed"):
            for row in events[kind]:
                start = datetime.fromisoformat(row["start"]).astimezone(UTC)
                for queue in (row["queue"], None):
                    self._counts[kind, queue][start] += row["count"]
                if row["is_estimate"]:
                    self._estimated.add((kind, start))

    def series(self, kind: str, queue: str | None = None) -> Series:
        counts = self._counts[kind, queue]
        return Series([Bar(at, counts[at], (kind, at) in self._estimated) for at in self._starts])
