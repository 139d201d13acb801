"""Printing data, as JSON or for people. Users' text cannot drive the terminal either way."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime

import click
import msgspec

from queuety_pg.logs import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_json(data: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(data), indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with > marks a column of figures, which is aligned to the right."""
    lines = [[heading.lstrip(">").upper() for heading in headings]]
    lines += [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.rjust(width) if heading.startswith(">") else cell.ljust(width)
            for heading, cell, width in zip(headings, line, widths, strict=True)
        ]
        click.echo("  ".join(cells).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.1f} ms"


def local_time(time: datetime | str | None) -> str | None:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    return None if time is None else f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def shorten(text: str | None, width: int) -> str | None:
    return text if text is None or len(text) <= width else text[: width - 3] + "..."
