"""Lists of ids as short text, such as "9-7,3", for forms and addresses."""

from collections.abc import Iterable

from queuety_pg.dashboard.requests import parse_id
from queuety_pg.values.errors import InvalidInput


def to_ranges(ids: Iterable[int]) -> str:
    ranges: list[list[int]] = []
    for id in sorted(ids, reverse=True):
        if ranges and ranges[-1][1] == id + 1:
            ranges[-1][1] = id
        else:
            ranges.append([id, id])
    return ",".join(f"{high}-{low}" if low < high else str(high) for high, low in ranges)


def from_ranges(what: str, text: str, most: int) -> list[int]:
    """Newest first."""
    ids: list[int] = []
    for part in text.split(",") if text else ():
        first, _, last = part.partition("-")
        high, low = sorted((parse_id(what, first), parse_id(what, last or first)), reverse=True)
        if len(ids) + high - low >= most:
            raise InvalidInput(f"{what} must name at most {most:,} jobs")
        ids += range(high, low - 1, -1)
    return sorted(set(ids), reverse=True)
