"""Commands for tracked batches."""

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID, search_text
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import age, counted, json_option, print_json, print_table, say
from queuety_pg.cli.repeats import single_option
from queuety_pg.database import queries
from queuety_pg.database.queries import Row
from queuety_pg.values.errors import QueuetyError

_COUNTS = ("pending", "completed", "buried", "cancelled")


@main.command()
@single_option("--search", type=search_text, metavar="TEXT", help="A part of the name, or an id.")
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
@with_app
def batches(app: Queuety, search: str | None, limit: int, as_json: bool) -> None:
    """List batches and their jobs' outcomes, running ones first."""
    found: list[Row] = []
    place: Row | None = {}
    while place is not None and len(found) < limit:
        call = queries.find_batches(search, most=min(limit - len(found), 1000), **place)
        page = app.internals.connector.run(call)
        found += page["batches"]
        place = page["next"]

    if as_json:
        print_json(found)
    elif found:
        headings = [">id", "~name", "state", *(f">{name}" for name in _COUNTS), ">age"]
        print_table(headings, map(_row, found))
        if place is not None:
            say("There may be more; see --limit and --search.")
    else:
        say("No batches match." if search else "There are no batches.")


def _row(batch: Row) -> list[object]:
    state = (
        "cancelled" if batch["cancelled_at"] else "finished" if batch["finished_at"] else "running"
    )
    counts = (f"{batch[name]:,}" for name in _COUNTS)
    return [batch["id"], batch["name"], state, *counts, age(batch["created_at"])]


@main.command("cancel-batch")
@click.argument("id", type=JOB_ID)
@json_option
@with_app
def cancel_batch(app: Queuety, id: int, as_json: bool) -> None:
    """Cancel a batch and its unfinished jobs."""
    was_cancelled = app.cancel_batch(id)
    if (batch := app.get_batch(id)) is None:
        raise QueuetyError(f"there is no batch {id}; see `queuety-pg batches`")
    if not was_cancelled:
        raise QueuetyError(
            f"batch {id} {'was cancelled' if batch.cancelled_at else 'has finished'} already"
        )
    if as_json:
        print_json(batch)
    else:
        name = f" ({batch.name})" if batch.name else ""
        done = f"{batch.completed:,} of its {counted(batch.total, 'job')} had completed"
        say(f"Batch {id}{name} is cancelled; {done}.")
