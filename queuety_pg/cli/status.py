"""The command that sums up every queue."""

from typing import Any

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import counted, duration, json_option, print_json, print_table, say
from queuety_pg.database import queries

_FIGURES = ("pending", "due", "processing", "completed", "buried", "cancelled")


@main.command()
@click.option("--queue", help="Only this queue.")
@json_option
@with_app
def status(app: Queuety, queue: str | None, as_json: bool) -> None:
    """Show each queue's counts, and the live workers."""
    run = app.internals.connector.run
    state: dict[str, list[Any]] = {
        **run(queries.overview()),
        "cycles": run(queries.waiting_cycles(is_thorough=False)),
    }
    if queue is not None:
        for part in ("queues", "unserved", "held_lines"):
            state[part] = [entry for entry in state[part] if entry["queue"] == queue]
    if as_json:
        print_json(state)
    else:
        print_status(state)


def print_status(state: dict[str, list[Any]]) -> None:
    if state["queues"]:
        headings = ["queue", *(f">{figure}" for figure in _FIGURES), ">oldest due", ""]
        print_table(headings, map(_row, state["queues"]))
    else:
        say("There are no jobs.")
    if any(queue["estimated"] for queue in state["queues"]):
        say("~ marks an estimate.")

    say()
    say(f"{counted(len(state['workers']), 'live worker')}.")
    for worker in state["workers"]:
        queues = ", ".join(worker["queues"] or ["all queues"])
        say(f"  {worker['name']} serves {queues}, and holds {counted(worker['processing'], 'job')}")
    for waiting in state["unserved"]:
        lacked = waiting["handler"] + " and supports steps" * ("needs_step_support" in waiting)
        say(f"No live worker of queue {waiting['queue']} has handler {lacked}.")
    for held in state["held_lines"]:
        say(f"{describe_held_lines(held)}.")
    for cycle in state["cycles"]:
        say(f"There is a {cycle}. Cancel one of these jobs.")


def describe_held_lines(held: dict[str, Any]) -> str:
    named = [f"{line['order_key']} (job {line['job_id']})" for line in held["first"]]
    others = held["lines"] - len(named)
    if others:
        named.append(f"and {'at least ' * held['has_more']}{others:,} more")
    return f"Buried jobs of queue {held['queue']} hold order keys: {', '.join(named)}"


def _row(queue: dict[str, Any]) -> list[str | None]:
    cells: dict[str, str | None] = {figure: f"{queue[figure]:,}" for figure in _FIGURES}
    cells["oldest_due_seconds"] = duration(queue["oldest_due_seconds"])
    marked = [
        f"~{cell}" if cell and figure in queue["estimated"] else cell
        for figure, cell in cells.items()
    ]
    return [queue["queue"], *marked, "paused" if queue["paused"] else ""]
