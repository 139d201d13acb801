"""Commands that change whole queues."""

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import seconds
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import counted, json_option, print_json, say
from queuety_pg.cli.repeats import last_wins_option


@main.command("retry-buried")
@last_wins_option("--queue", help="Only this queue.")
@json_option
@with_app
def retry_buried(app: Queuety, queue: str | None, as_json: bool) -> None:
    """Retry all buried jobs, except those of cancelled batches."""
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
@last_wins_option(
    "--status",
    type=click.Choice(["completed", "cancelled", "buried"]),
    help="Default: completed and cancelled.",
)
@last_wins_option("--queue", help="Only this queue.")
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
