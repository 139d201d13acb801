"""Commands that set limits and budgets, and show which of them hold jobs back."""

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import search_text, seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import (
    age,
    counted,
    explain_figures,
    figure,
    json_option,
    print_json,
    print_table,
    say,
)
from queuety_pg.cli.repeats import single_option
from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.database.queries import Row
from queuety_pg.values.errors import InvalidInput


@main.command()
@click.argument("units", type=click.IntRange(min=1), required=False)
@click.option("--queue", help="The queue that it caps.")
@click.option("--group", help="The concurrency group that it caps.")
@click.option("--remove", is_flag=True, help="Lift the cap.")
@json_option
@with_app
def budget(
    app: Queuety,
    units: int | None,
    queue: str | None,
    group: str | None,
    remove: bool,
    as_json: bool,
) -> None:
    """Cap the cost of a queue's or a group's running jobs at UNITS, and list the budgets."""
    if units or remove or queue or group:
        if (queue is None) == (group is None) or bool(units) == remove:
            raise click.UsageError("give UNITS or --remove, and one of --queue and --group")
        kind, name = ("group", group) if queue is None else ("queue", queue)
        if remove and not _is_listed(app, queries.list_budgets(), kind, name):
            # This is no error, since scripts rely on the exit status.
            say(f"There is no budget for the {kind} {name!r}, so none was removed.", err=True)
        app.set_budget(units, queue, group)

    budgets = app.internals.connector.run(queries.list_budgets())
    if as_json:
        print_json(budgets)
    elif budgets:
        rows = ([entry[key] for key in ("kind", "name", "used", "units")] for entry in budgets)
        print_table(["kind", "name", ">used", ">units"], rows)
    else:
        say("There are no budgets.")


@main.command()
@click.argument("most", metavar="[MAX]", type=click.IntRange(min=1), required=False)
@click.option("--group", help="The concurrency group whose running jobs it limits.")
@click.option("--rate-key", "--key", "key", help="The rate key whose claims it limits.")
@click.option("--handler", help="The handler whose claims it limits.")
@click.option("--window", type=seconds, metavar="TIME", help="Of a rate limit, such as 1 or 5m.")
@click.option("--remove", is_flag=True, help="Go back to the limits that the jobs carry.")
@json_option
@with_app
def limit(
    app: Queuety,
    *,
    most: int | None,
    group: str | None,
    key: str | None,
    handler: str | None,
    window: float | None,
    remove: bool,
    as_json: bool,
) -> None:
    """Set a limit of MAX that overrides those of jobs and handlers, and list such limits."""
    given = {"group": group, "key": key, "handler": handler}
    names = [(kind, name) for kind, name in given.items() if name is not None]
    if most or remove or names or window is not None:
        if len(names) != 1 or bool(most) == remove:
            raise click.UsageError(
                "give MAX or --remove, and one of --group, --rate-key and --handler"
            )
        if (window is None) != (remove or group is not None):
            raise click.UsageError("give --window when you set a rate limit, and only then")
        [(kind, name)] = names
        if remove and not _is_listed(app, queries.list_limits(), kind, name):
            raise InvalidInput(
                f"there is no run-time limit for the {kind} {name!r}; see `queuety-pg limit`"
            )
        if group is not None:
            app.set_concurrency_limit(most, group)
        else:
            app.set_rate_limit(
                None if most is None or window is None else (most, window), key, handler
            )
        if most and handler and not app.internals.connector.run(queries.is_published(handler)):
            say(f"The limit is set, but no handler {handler!r} is published.", err=True)

    limits = app.internals.connector.run(queries.list_limits())
    if as_json:
        print_json(limits)
    elif limits:
        rows = ([entry[key] for key in ("kind", "name", "limit", "seconds")] for entry in limits)
        print_table(["kind", "name", ">limit", ">seconds"], rows)
    else:
        say("There are no run-time limits.")


def _is_listed(app: Queuety, listing: Call[list[queries.Row]], kind: str, name: str | None) -> bool:
    rows = app.internals.connector.run(listing)
    return any((row["kind"], row["name"]) == (kind, name) for row in rows)


@main.command("limits")
@single_option("--search", type=search_text, metavar="TEXT", help="A part of the name.")
@click.option("--by-waiting", is_flag=True, help="Put those with the most waiting jobs first.")
@click.option("--limit", "most", type=click.IntRange(1, 10_000), default=50, show_default=True)
@json_option
@with_app
def limits_in_use(
    app: Queuety, search: str | None, by_waiting: bool, most: int, as_json: bool
) -> None:
    """Show which limits block jobs, and how many jobs wait."""
    found = app.internals.connector.run(queries.find_limits(search, by_waiting, 0, most))
    if as_json:
        print_json(found)
        return
    if limits := found["limits"]:
        headings = ["kind", "~name", ">used", ">limit", ">waiting", ">oldest", ""]
        print_table(headings, map(_use_of, limits))
        explain_figures(each["accuracy"] for each in limits)
        if any(each["is_set_at_run_time"] for each in limits):
            say("* marks a limit that was set at run time.")
        if more := found["count"] - len(limits):
            blocking = counted(found["blocking"], "limit")
            say(f"And {more:,} more; see --limit. Jobs are blocked by {blocking} in all.")
    else:
        say("No limits match." if search else "No limits are in use.")
    if not found["is_complete"]:
        say("Not all were read. --search with a whole name finds any of them.")


def _use_of(limit: Row) -> list[str | None]:
    allowed = None
    if limit["allowed"] is not None:
        window = f" in {_as_typed(limit['seconds'])}" if limit["seconds"] else ""
        allowed = f"{limit['allowed']:,}{window}{'*' * limit['is_set_at_run_time']}"
    return [
        "rate key" if limit["kind"] == "key" else limit["kind"],
        limit["name"],
        f"{limit['used']:,}",
        allowed,
        figure(limit["waiting"], limit["accuracy"]),
        limit["waiting_since"] and age(limit["waiting_since"]),
        "blocks jobs" if limit["is_blocking"] else "",
    ]


def _as_typed(window: float) -> str:
    """Unrounded, and as --window takes it."""
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if window % size == 0:
            return f"{window // size:.0f}{unit}"
    return f"{window:.15g}s"
