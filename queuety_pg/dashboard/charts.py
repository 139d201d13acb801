"""Counts over time, as the bars that the templates draw."""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any


@dataclass(frozen=True)
class Period:
    key: str
    name: str
    bucket_seconds: int
    buckets: int


PERIODS = {
    period.key: period
    for period in (
        Period("15m", "15 minutes", 15, 60),
        Period("1h", "hour", 60, 60),
        Period("24h", "24 hours", 1800, 48),
    )
}


@dataclass(frozen=True)
class Bar:
    start: datetime
    count: int
    accuracy: str


@dataclass(frozen=True)
class Series:
    bars: list[Bar]
    accuracy: str

    @property
    def total(self) -> int:
        return sum(bar.count for bar in self.bars)

    @property
    def ceiling(self) -> int:
        """A round number that no bar exceeds, and whose half is whole."""
        highest = max(bar.count for bar in self.bars)
        steps = (step * 10**power for power in itertools.count() for step in (2, 4, 6, 8, 10))
        return int(next(step for step in steps if step >= highest))


class Chart:
    """The answer of `queuety.dashboard_completions` or `queuety.dashboard_failures`."""

    def __init__(self, period: Period, answer: dict[str, Any]) -> None:
        self.period = period
        self._answer = answer
        self._cut = set(answer["cut"])
        since = datetime.fromisoformat(answer["since"]).astimezone(UTC)
        width = timedelta(seconds=period.bucket_seconds)
        self._starts = [since + n * width for n in range(period.buckets)]

    def series(self, queue: str | None = None) -> Series:
        found = self._answer["total"] if queue is None else self._answer["queues"].get(queue)
        if found:
            counts = dict(zip(found["buckets"], found["counts"], strict=True))
            accuracy = found["accuracy"]
        else:  # the sample of a cut bucket may have missed a queue altogether
            counts, accuracy = {}, "at least" if self._cut else "exact"
        bars = [
            Bar(start, counts.get(n, 0), accuracy if n in self._cut else "exact")
            for n, start in enumerate(self._starts)
        ]
        return Series(bars, accuracy)
