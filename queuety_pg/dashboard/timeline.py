"""A job's steps, laid out on one axis of time."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

_WIDTH = 1000  # of the SVG's view box
_SHORTEST_GAP_SECONDS = 1


@dataclass(frozen=True)
class Row:
    step: dict[str, Any]
    seconds: float | None  # None for a wait that has no outcome, and that the job is not in
    x: float
    width: float
    left_out: int  # steps between the row before and this one
    gap_seconds: float  # since the last step ended, if that is worth showing


class Timeline:
    def __init__(self, steps: list[dict[str, Any]]) -> None:
        now = datetime.now(UTC)
        spans = [_span(step, now) for step in steps]
        first = min((start for start, _ in spans), default=0)
        self.seconds = max((end for _, end in spans), default=0) - first
        scale = _WIDTH / (self.seconds or 1)

        self.rows: list[Row] = []
        last_number, last_end = 0, first
        for step, (start, end) in zip(steps, spans, strict=True):
            left_out = step["number"] - last_number - 1
            gap = start - last_end
            self.rows.append(
                Row(
                    step,
                    seconds=None if step["state"] == "unfinished" else end - start,
                    x=round((start - first) * scale, 1),
                    width=round((end - start) * scale, 1),
                    left_out=left_out,
                    gap_seconds=gap if gap >= _SHORTEST_GAP_SECONDS and not left_out else 0,
                )
            )
            last_number, last_end = step["number"], max(last_end, end)

    @property
    def awaited_signals(self) -> list[str]:
        waits = (row.step for row in self.rows if row.step["state"] == "waiting")
        return list(dict.fromkeys(step["signal"] for step in waits if step["signal"]))


def _span(step: dict[str, Any], now: datetime) -> tuple[float, float]:
    start = datetime.fromisoformat(step["started_at"])
    if step["finished_at"]:
        end = datetime.fromisoformat(step["finished_at"])
    else:
        end = start if step["state"] == "unfinished" else now
    # Our clock may be behind the database's.
    return start.timestamp(), max(start, end).timestamp()
