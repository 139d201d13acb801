"""Commands for recurring jobs."""

from typing import Any

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import json_value, priority, seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import duration, json_option, local_time, print_json, print_table, say
from queuety_pg.values.errors import InvalidInput


@main.group()
def schedule() -> None:
    """List, add or remove recurring jobs."""


@schedule.command("list")
@json_option
@with_app
def list_schedules(app: Queuety, as_json: bool) -> None:
    """List the schedules in the database."""
    schedules = app.schedules()
    if as_json:
        print_json(schedules)
    elif schedules:
        rows = (
            [
                each.name,
                each.job["handler"],
                f"{each.cron} ({each.timezone})" if each.cron else f"every {duration(each.every)}",
                each.overlap,
                local_time(each.last_tick_at),
                local_time(each.next_at) or each.last_error or "once a worker has read it",
            ]
            for each in schedules
        )
        print_table(["name", "handler", "when", "overlap", "last tick", "next tick"], rows)
    else:
        say("There are no schedules.")


@schedule.command()
@click.argument("name")
@click.argument("handler")
@click.option("--cron", help="Such as '30 9 * * mon-fri'.")
@click.option("--every", type=seconds, metavar="TIME", help="Such as 90, 15m or 1h.")
@click.option("--timezone", default="UTC", show_default=True, help="For --cron.")
@click.option("--overlap", type=click.Choice(["allow", "skip"]), default="allow", show_default=True)
@click.option("--payload", type=json_value, metavar="JSON")
@click.option("--queue")
@click.option("--priority", type=priority, metavar="low|normal|high|urgent")
@with_app
def add(app: Queuety, name: str, **flags: Any) -> None:
    """Add a schedule, or change the one with this name."""
    if (flags["cron"] is None) == (flags["every"] is None):
        raise click.UsageError("give either --cron or --every")
    job = {key: flags.pop(key) for key in ("handler", "payload", "queue", "priority")}
    app.add_schedule(name, job, **flags)
    say(f"Schedule {name} is stored.")


@schedule.command()
@click.argument("name")
@with_app
def remove(app: Queuety, name: str) -> None:
    """Remove a schedule. Jobs that it has made stay."""
    if not app.remove_schedule(name):
        raise InvalidInput(f"there is no schedule {name!r}; see `queuety-pg schedule list`")
    say(f"Schedule {name} is removed.")
