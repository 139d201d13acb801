"""Commands that show what fails, by kind of error."""

import math

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID, seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import (
    age,
    command_line,
    counted,
    explain_figures,
    figure,
    json_option,
    local_time,
    print_json,
    print_table,
    say,
)
from queuety_pg.cli.repeats import single_option
from queuety_pg.database import queries
from queuety_pg.database.queries import Row
from queuety_pg.values.checks import to_optional_name

_BUCKETS = 60
_LONGEST_DAYS = 60  # the database takes buckets of up to a day


@main.command()
@click.option("--since", type=seconds, default="1h", show_default=True, metavar="AGE")
@click.option("--limit", type=click.IntRange(1, 10_000), default=20, show_default=True)
@json_option
@with_app
def failures(app: Queuety, since: float, limit: int, as_json: bool) -> None:
    """Count failed attempts by handler and type of error."""
    if not 0 < since <= _LONGEST_DAYS * 86400:
        raise click.UsageError(f"--since must be above 0, and at most {_LONGEST_DAYS}d")
    width = math.ceil(since / _BUCKETS)
    # The last bucket is still filling, so it takes one more to reach back far enough.
    call = queries.dashboard_failures(width, math.ceil(since / width) + 1, limit)
    found = app.internals.connector.run(call)
    if as_json:
        print_json({key: found[key] for key in ("since", "kind_count", "kinds")})
    elif kinds := found["kinds"]:
        print_table([">failed", "~handler", ">last", ">job", "~error"], map(_failure_row, kinds))
        explain_figures(kind["accuracy"] for kind in kinds)
        if more := found["kind_count"] - len(kinds):
            say(f"And {counted(more, 'more kind')}; see --limit.")
    else:
        say(f"No attempt has failed since {local_time(found['since'])}.")


def _failure_row(kind: Row) -> list[object]:
    error = ": ".join(filter(None, [kind["error_type"], kind["message"]]))
    return [
        figure(kind["count"], kind["accuracy"]),
        kind["handler"],
        age(kind["failed_at"]),
        kind["job_id"],
        f"{'(recovered) ' * kind['has_recovered']}{error}",
    ]


@main.command()
@single_option("--queue", help="Only this queue.")
@click.option("--before", type=JOB_ID, metavar="ID", help="Only older jobs.")
@json_option
@with_app
def buried(app: Queuety, queue: str | None, before: int | None, as_json: bool) -> None:
    """Count buried jobs by queue, handler and type of error."""
    queue = to_optional_name("queue", queue)
    found = app.internals.connector.run(queries.dashboard_buried(queue, before, 0))
    if as_json:
        print_json(found)
        return
    if not (groups := found["groups"]):
        say("No buried jobs match." if queue or before else "There are no buried jobs.")
        return
    print_table([">jobs", "~queue", "~handler", ">last", "~error"], map(_buried_row, groups))
    explain_figures(map(_accuracy, groups))
    if more := found["group_count"] - len(groups):
        say(f"And {counted(more, 'smaller group')}.")
    for older in found["older"]:
        command = command_line("buried", "--queue", older["queue"], "--before", older["before"])
        say(f"{figure(older['count'], _accuracy(older))} older jobs were not read: `{command}`.")


def _buried_row(group: Row) -> list[object]:
    error = group["messages"][0]["error"]  # the commonest, which starts with the type
    if others := group["different_messages"] - 1:
        error += f" (and {counted(others, 'other message')})"
    count = figure(group["count"], _accuracy(group))
    return [count, group["queue"], group["handler"], age(group["buried_at"]), error]


def _accuracy(counted_jobs: Row) -> str:
    return "at least" if counted_jobs["is_partial"] else "exact"
