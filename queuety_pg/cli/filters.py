"""The flags that choose jobs, which `list` shares with the commands that act on many."""

import functools
import shlex
from collections.abc import Callable, Collection
from typing import Any, get_args

import click
import msgspec

from queuety_pg.cli.arguments import JOB_ID, json_payload, search_text
from queuety_pg.cli.output import one_line_json
from queuety_pg.cli.repeats import last_wins_option, single_option
from queuety_pg.dispatching.finding import State, make_filter
from queuety_pg.values.job_filter import JobFilter
from queuety_pg.values.records import Status

Command = Callable[..., None]

# By the name of their field in a JobFilter: the flag, and how click is to read it.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "status": ("--status", {"type": click.Choice(get_args(Status))}),
    "state": ("--state", {"type": click.Choice(get_args(State)), "help": "Of a pending job."}),
    "queue": ("--queue", {"help": "Only this queue."}),
    "handler": ("--handler", {"help": "Only this handler."}),
    "payload": (
        "--payload",
        {"type": json_payload, "metavar": "JSON", "help": "The payload contains this."},
    ),
    "search": (
        "--search",
        {
            "type": search_text,
            "metavar": "TEXT",
            "help": "A part of the payload or the last error.",
        },
    ),
    "error": (
        "--error",
        {"type": search_text, "metavar": "TEXT", "help": "A part of the last error."},
    ),
    "error_is": (
        "--error-is",
        {"metavar": "TYPE", "help": "The last error's exact type, as `buried` shows it."},
    ),
    "failed": ("--failed", {"is_flag": True, "default": None, "help": "It has a last error."}),
    "batch_id": ("--batch", {"type": JOB_ID, "metavar": "ID", "help": "Only this batch."}),
    "group": ("--group", {"help": "Only this concurrency group."}),
    "rate_key": ("--rate-key", {"help": "Only this rate key."}),
    "rate_handler": ("--rate-handler", {"help": "Only jobs under this handler's rate limit."}),
    "order_key": ("--order-key", {"help": "Only this order key."}),
    "schedule": ("--schedule", {"help": "Only the jobs of this schedule."}),
}


def with_filter(last_wins: Collection[str] = ()) -> Callable[[Command], Command]:
    """Adds the flags, and passes them to the command as one JobFilter, `wanted`.

    A repeated flag is refused, unless it is among `last_wins`.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            wanted = make_filter({field: arguments.pop(field) for field in _FLAGS})
            command(wanted=wanted, **arguments)

        for field, (flag, settings) in reversed(_FLAGS.items()):
            if settings.get("is_flag"):
                click.option(flag, field, **settings)(run)
            else:
                option = last_wins_option if flag in last_wins else single_option
                option(flag, field, **settings)(run)
        return run

    return decorate


def as_flags(wanted: JobFilter) -> str:
    """The filter as it would be typed."""
    words = []
    for field, value in wanted.given().items():
        words.append(_FLAGS[field][0])
        if value is not True:
            words.append(one_line_json(value) if isinstance(value, msgspec.Raw) else str(value))
    return shlex.join(words)
