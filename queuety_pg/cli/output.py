"""Printing data, as JSON or for people. Users' text cannot drive the terminal either way."""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click
import msgspec

from queuety_pg.cli.tables import table_lines
from queuety_pg.logs import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def print_json(data: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(data), indent=2))


def print_exact_json(data: object) -> None:
    """For data that holds users' values as `msgspec.Raw`, whose numbers keep their digits."""
    text = msgspec.json.format(msgspec.json.encode(data), indent=2).decode()
    click.echo(re.sub(r"[^\n -~]+", lambda run: json.dumps(run[0])[1:-1], text))


def one_line_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def command_line(*words: object) -> str:
    """A command to suggest, quoted so that it can be pasted into a shell."""
    return shlex.join(["queuety-pg", *map(str, words)])


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for line in table_lines(headings, rows, screen_width()):
        click.echo(line)


def screen_width() -> int | None:
    """None if the output goes to a file or a program, for which nothing should be cut."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def figure(number: int, accuracy: str) -> str:
    """A count that the database calls "exact", an "estimate" or "at least"."""
    return {"exact": "{:,}", "estimate": "~{:,}", "at least": "{:,}+"}[accuracy].format(number)


def explain_figures(accuracies: Iterable[str]) -> None:
    notes = {"estimate": "~ marks an estimate.", "at least": "+ marks a count that may be higher."}
    used = set(accuracies)
    if line := " ".join(note for accuracy, note in notes.items() if accuracy in used):
        say(line)


def duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.1f} ms"


def age(time: str) -> str:
    """How long ago it was, in the units that flags take: 45s, 12m, 3h or 20d."""
    seconds = max((datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{seconds:.0f}s"


def local_time(time: datetime | str | None) -> str | None:
    if isinstance(time, str):
        time = datetime.fromisoformat(time)
    return None if time is None else f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def shorten(text: str | None, width: int) -> str | None:
    return text if text is None or len(text) <= width else text[: width - 3] + "..."
