"""The command that makes jobs: one from its arguments, or many from a file."""

import difflib
import io
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import click
import msgspec
import psycopg

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID, json_text, priority, seconds
from queuety_pg.cli.base import app_location, main, with_app
from queuety_pg.cli.output import counted, json_option, print_json, say
from queuety_pg.database.sqlstates import translate
from queuety_pg.dispatching.dispatcher import ManyJobs
from queuety_pg.dispatching.items import Item, to_item
from queuety_pg.values.checks import refuse
from queuety_pg.values.errors import InvalidInput

_LINES_PER_CALL = 1000
_BYTES_PER_CALL = 16 * 1024 * 1024


@main.command()
@click.argument("handler", required=False)
@click.option("--payload", type=json_text, metavar="JSON")
@click.option("--from", "source", type=click.File("rb"), help="JSON Lines; - for standard input.")
@click.option("--queue")
@click.option("--priority", type=priority, metavar="low|normal|high|urgent")
@click.option("--delay", type=seconds, metavar="TIME", help="Such as 30, 5m or 2h.")
@click.option("--expires-in", type=seconds, metavar="TIME", help="Counted from when it is due.")
@click.option("--expires-at", metavar="DATETIME", help="Such as 2030-01-31T09:00:00Z.")
@click.option("--max-attempts", type=int)
@click.option("--backoff", help="exponential, linear, fixed, or seconds: 10,30,60.")
@click.option("--timeout", type=seconds, metavar="TIME")
@click.option("--unique", is_flag=True, default=None, help="Not if a twin is unfinished.")
@click.option("--unique-key")
@click.option("--after", type=JOB_ID, multiple=True, metavar="ID", help="A parent job.")
@click.option("--order-key", help="Jobs with one key run one at a time, in order.")
@click.option(
    "--on-burial",
    type=click.Choice(["hold", "continue"]),
    help="Whether a buried job holds its order key. Default: hold.",
)
@click.option("--rate-limit", type=int, metavar="MAX", help="Claims in each --rate-window.")
@click.option("--rate-window", type=seconds, metavar="TIME")
@click.option("--rate-key", help="A window that handlers share.")
@click.option("--rate-cost", type=int, help="What a claim takes from its window. Default: 1.")
@click.option("--concurrency-group")
@click.option("--concurrency-limit", type=int)
@click.option("--cost-units", type=int, help="What it takes from a budget. Default: 1.")
@json_option
@with_app
def dispatch(
    app: Queuety,
    handler: str | None,
    payload: object,
    source: BinaryIO | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Dispatch a job and print its id. With --from, dispatch every line of a file, or none."""
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    if handler is not None and source is None:
        job_id = app.dispatch(handler, payload, **options)
        _warn_of_unknown(app, [handler])
        print_json({"id": job_id} if as_json else job_id)
    elif source is not None and handler is None and payload is None:
        ids, handlers = _dispatch_all(app, _read_items(app, source, options))
        _warn_of_unknown(app, handlers)
        if as_json:
            print_json({"ids": ids})
        else:
            say(f"Dispatched {counted(len(ids), 'job')}.")
    else:
        raise click.UsageError("give a HANDLER, with --payload if it needs one, or --from FILE")


def _warn_of_unknown(app: Queuety, handlers: Iterable[str]) -> None:
    """It is no error, since a worker of another app may have them."""
    if not app_location():
        return
    known = app.internals.registry.handlers()
    for name in handlers:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else "."
            say(
                f"Warning: {app_location()} has no handler {name!r}{hint}"
                " Its jobs stay pending until a worker that has it starts.",
                err=True,
            )


def _read_items(
    app: Queuety, source: BinaryIO, defaults: dict[str, Any]
) -> Iterator[tuple[int, Item]]:
    # Bytes that are not UTF-8 are kept until their line is parsed, so that the error can name it.
    lines = io.TextIOWrapper(source, encoding="utf-8-sig", errors="surrogateescape")
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                job = msgspec.json.decode(line)
                if not isinstance(job, dict):
                    refuse("each line", 'an object such as {"handler": "name"}', job)
                if job.get("payload") is not None and "." in line:  # as in `json_text`
                    job["payload"] = msgspec.json.decode(line, type=dict[str, msgspec.Raw])[
                        "payload"
                    ]
                yield number, to_item(app.internals.registry.find, defaults | job)
        except UnicodeError:
            raise _bad_line(number, "it is not UTF-8; save the file as UTF-8") from None
        except msgspec.DecodeError as error:
            raise _bad_line(number, f"{error}; each line must be one whole JSON object") from None
        except (RecursionError, InvalidInput) as error:
            raise _bad_line(number, str(error)) from None


def _dispatch_all(
    app: Queuety, numbered_items: Iterator[tuple[int, Item]]
) -> tuple[list[int], list[str]]:
    """In one transaction, a part at a time, so that memory does not grow with the file.

    Returns the jobs' ids, and the names of their handlers.
    """
    ids: list[int] = []
    handlers: set[str] = set()
    bar = click.progressbar(
        numbered_items,
        label="Dispatching",
        show_pos=True,
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        update_min_steps=_LINES_PER_CALL,
    )
    try:
        with app.internals.connector.pool.transaction() as connection, bar:
            for part in _in_parts(bar):
                handlers.update(item["handler"] for item in part.values())
                try:
                    ids += app.internals.dispatcher.send(ManyJobs(list(part.values())), connection)
                except InvalidInput as error:
                    if named := re.fullmatch(r"jobs\[(\d+)\]: (.*)", str(error), re.DOTALL):
                        raise _bad_line(list(part)[int(named[1])], named[2]) from None
                    raise
    except psycopg.Error as error:
        raise translate(error) from error
    return ids, sorted(handlers)


def _in_parts(numbered_items: Iterable[tuple[int, Item]]) -> Iterator[dict[int, Item]]:
    part, size = {}, 0
    for number, item in numbered_items:
        part[number] = item
        size += len(item["payload"])
        if len(part) == _LINES_PER_CALL or size >= _BYTES_PER_CALL:
            yield part
            part, size = {}, 0
    if part:
        yield part


def _bad_line(number: int, problem: str) -> InvalidInput:
    return InvalidInput(f"line {number}: {problem}. Nothing was dispatched.")
