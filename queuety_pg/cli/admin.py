"""Commands that change jobs and queues."""

from typing import NoReturn

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID, seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import counted, json_option, print_json, print_table, say
from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.dispatching.waiting import no_such_job
from queuety_pg.values.errors import InvalidInput, QueuetyError


@main.command()
@click.argument("id", type=JOB_ID)
@click.option("--from-step", metavar="NAME", help="Forget this step and the later ones first.")
@with_app
def retry(app: Queuety, id: int, from_step: str | None) -> None:
    """Give a buried job one more execution."""
    if not app.retry(id, from_step=from_step):
        _refuse(app, id, "only a buried job can be retried")
    say(f"Job {id} is pending again.")


@main.command()
@click.argument("id", type=JOB_ID)
@with_app
def cancel(app: Queuety, id: int) -> None:
    """Cancel a job and its descendants, stopping it if it runs."""
    if not app.cancel(id):
        _refuse(app, id, "it has finished, or is being cancelled already")
    job = app.get(id)
    is_running = job is not None and job.status == "processing"
    say(f"Job {id} is being stopped." if is_running else f"Job {id} is cancelled.")


def _refuse(app: Queuety, id: int, reason: str) -> NoReturn:
    job = app.get(id)
    raise QueuetyError(f"job {id} is {job.status}; {reason}") if job else no_such_job(id)


@main.command("retry-buried")
@click.option("--queue", help="Only this queue.")
@json_option
@with_app
def retry_buried(app: Queuety, queue: str | None, as_json: bool) -> None:
    """Retry every buried job."""
    _report("retried", app.retry_buried(queue), as_json)


@main.command()
@json_option
@with_app
def recover(app: Queuety, as_json: bool) -> None:
    """Take back the jobs of silent workers now."""
    _report("recovered", app.recover(), as_json)


@main.command()
@click.option(
    "--older-than", type=seconds, required=True, metavar="AGE", help="Such as 0, 90m or 7d."
)
@click.option(
    "--status",
    type=click.Choice(["completed", "cancelled", "buried"]),
    help="Default: completed and cancelled.",
)
@click.option("--queue", help="Only this queue.")
@json_option
@with_app
def purge(
    app: Queuety, older_than: float, status: str | None, queue: str | None, as_json: bool
) -> None:
    """Delete finished jobs."""
    _report("purged", app.purge(older_than, status, queue), as_json)


def _report(verb: str, count: int, as_json: bool) -> None:
    if as_json:
        print_json({verb: count})
    else:
        say(f"{verb.capitalize()} {counted(count, 'job')}.")


@main.command()
@click.argument("queue")
@with_app
def pause(app: Queuety, queue: str) -> None:
    """Stop claims from a queue. Running jobs finish."""
    app.pause(queue)
    say(f"Queue {queue} is paused.")


@main.command()
@click.argument("queue")
@with_app
def resume(app: Queuety, queue: str) -> None:
    """Let workers claim from a paused queue again."""
    app.resume(queue)
    say(f"Queue {queue} is running.")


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
    """Set a limit of MAX that outweighs those of jobs and handlers, and list such limits."""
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
