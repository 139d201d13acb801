"""Commands for recurring jobs."""

from datetime import UTC, datetime
from typing import Any

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import json_value, priority, seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import duration, json_option, print_json, print_table, say
from queuety_pg.values.cron import wall_time
from queuety_pg.values.errors import InvalidInput
from queuety_pg.values.records import ScheduleRecord


@main.group()
def schedule() -> None:
    """List, add, remove, run, pause or resume recurring jobs."""


@schedule.command("list")
@click.option("--search", default="", metavar="TEXT", help="A part of the name or the handler.")
@click.option("--problems", "only_problems", is_flag=True, help="Only those that have a problem.")
@click.option("--paused", "only_paused", is_flag=True, help="Only those that are paused.")
@json_option
@with_app
def list_schedules(
    app: Queuety, search: str, only_problems: bool, only_paused: bool, as_json: bool
) -> None:
    """List the schedules, with their next ticks, last outcomes and problems."""
    part, stored = search.strip().lower(), app.schedules()
    schedules = [
        each
        for each in stored
        if (part in each.name.lower() or part in each.job["handler"].lower())
        and (each.problems or not only_problems)
        and (each.is_paused or not only_paused)
    ]
    if as_json:
        print_json(schedules)
    elif schedules:
        headings = ["name", "handler", "when", "overlap", "next tick", "last job"]
        print_table(headings, map(_row, schedules))
        if any(each.problems for each in schedules):
            say()
        for each in schedules:
            for problem in each.problems:
                say(f"{each.name}: {problem.message}")
    else:
        say("No schedule matches." if stored else "There are no schedules.")


def _row(each: ScheduleRecord) -> list[str | None]:
    when = f"{each.cron} ({each.timezone})" if each.cron else f"every {duration(each.every)}"
    return [each.name, each.job["handler"], when, each.overlap, _next_tick(each), _last_job(each)]


def _next_tick(each: ScheduleRecord) -> str:
    if each.paused_at:
        return f"paused since {wall_time(each.paused_at.replace(second=0), each.timezone)}"
    if each.next_at:
        return f"{wall_time(each.next_at, each.timezone)} ({_relative(each.next_at)})"
    return "stopped" if each.last_error else "once a worker has read it"


def _last_job(each: ScheduleRecord) -> str | None:
    job, outcome = each.last_job, each.last_outcome
    if job is None:
        return f"{each.last_job_id}, no longer stored" if each.last_job_id else None
    parts = [] if job == outcome else [f"{job.id} {job.status}"]
    if outcome:
        parts.append(f"{outcome.id} {outcome.status} {_relative(outcome.at)}")
    return "; ".join(parts)


def _relative(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "just now"
    return f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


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
    """Remove a schedule, and any pause with it. Jobs that it has made stay."""
    if not app.remove_schedule(name):
        raise InvalidInput(f"there is no schedule {name!r}; see `queuety-pg schedule list`")
    say(f"Schedule {name} is removed.")


@schedule.command()
@click.argument("name")
@with_app
def run(app: Queuety, name: str) -> None:
    """Dispatch a schedule's job now, even if it is paused. Its ticks stay as they are."""
    job_id = app.run_schedule(name)
    say(f"Schedule {name} has dispatched job {job_id}.")


@schedule.command()
@click.argument("name")
@with_app
def pause(app: Queuety, name: str) -> None:
    """Stop a schedule from ticking until it is resumed, whatever is deployed meanwhile."""
    if app.pause_schedule(name):
        say(f"Schedule {name} is paused. Jobs that it has made still run.")
    else:
        say(f"Schedule {name} was paused already.")


@schedule.command()
@click.argument("name")
@with_app
def resume(app: Queuety, name: str) -> None:
    """Let a paused schedule tick again. The ticks that it has missed make no job."""
    if app.resume_schedule(name):
        say(f"Schedule {name} is resumed, from its next tick.")
    else:
        say(f"Schedule {name} was not paused.")
