"""Laying out a table, and fitting it to a terminal."""

import unicodedata
from collections.abc import Iterable, Sequence

from queuety_pg.logs import printable

_GAP = "  "
_NARROWEST = 10  # a column that is cut further says nothing


def table_lines(
    headings: Sequence[str], rows: Iterable[Sequence[object]], width: int | None
) -> list[str]:
    """The line of the headings, and one for each row.

    A heading that starts with > marks a column of figures, which is aligned to the right. One that
    starts with ~ marks a column of text that may be cut, so that the table fits in `width`.
    """
    lines = [[heading.lstrip(">~").upper() for heading in headings]]
    lines += [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width_of, column)) for column in zip(*lines, strict=True)]
    flexible = [index for index, heading in enumerate(headings) if heading.startswith("~")]
    while width and flexible and sum(widths) + len(_GAP) * (len(widths) - 1) > width:
        widest = max(flexible, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
    return [_GAP.join(map(_fill, headings, line, widths)).rstrip() for line in lines]


def _fill(heading: str, cell: str, width: int) -> str:
    cell = cut(cell, width)
    padding = " " * (width - _width_of(cell))
    return padding + cell if heading.startswith(">") else cell + padding


def cut(text: str, width: int) -> str:
    """At most `width` of a terminal's columns."""
    if _width_of(text) <= width:
        return text
    text = text[: max(width - 3, 0)]
    while text and _width_of(text) > width - 3:
        text = text[:-1]
    return f"{text}..."


def _width_of(text: str) -> int:
    """Chinese, Japanese and Korean characters, and most emoji, take two columns."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)
