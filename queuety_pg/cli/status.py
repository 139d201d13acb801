"""The commands that sum up every queue."""

from typing import Any

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import (
    age,
    counted,
    duration,
    explain_figures,
    figure,
    json_option,
    print_json,
    print_table,
    say,
)
from queuety_pg.cli.repeats import last_wins_option, single_option
from queuety_pg.database import queries
from queuety_pg.values.checks import to_name

_FIGURES = ("pending", "due", "processing", "completed", "buried", "cancelled")


@main.command()
@last_wins_option("--queue", help="Only this queue.")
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
        headings = ["queue", *(f">{name}" for name in _FIGURES), ">oldest due", ""]
        print_table(headings, map(_row, state["queues"]))
    else:
        say("There are no jobs.")
    names = (*_FIGURES, "oldest_due_seconds")
    explain_figures(_accuracy(queue, name) for queue in state["queues"] for name in names)

    say()
    _print_workers(state)
    for waiting in state["unserved"]:
        lacked = waiting["handler"] + " and supports steps" * ("needs_step_support" in waiting)
        say(f"No live worker of queue {waiting['queue']} has handler {lacked}.")
    for held in state["held_lines"]:
        say(f"{describe_held_lines(held)}.")
    for cycle in state["cycles"]:
        say(f"There is a {cycle}. Cancel one of these jobs.")


def _print_workers(state: dict[str, list[Any]]) -> None:
    say(f"{counted(len(state['workers']), 'live worker')}.")
    for worker in state["workers"]:
        queues = ", ".join(worker["queues"] or ["all queues"])
        held = counted(worker["processing"], "job")
        slots = counted(worker["concurrency"], "slot")
        silence = f"; silent for {duration(worker['silent_seconds'])}" * worker["is_silent"]
        say(f"  {worker['name']} serves {queues}, and holds {held} ({slots}){silence}")
    for worker in state["silent_workers"]:
        say(
            f"Worker {worker['name']} has been silent for {duration(worker['silent_seconds'])},"
            f" and still holds {counted(worker['processing'], 'job')}; run `queuety-pg recover`."
        )


def describe_held_lines(held: dict[str, Any]) -> str:
    named = [f"{line['order_key']} (job {line['job_id']})" for line in held["first"]]
    others = held["lines"] - len(named)
    if others:
        named.append(f"and {'at least ' * held['has_more']}{others:,} more")
    return f"Buried jobs of queue {held['queue']} hold order keys: {', '.join(named)}"


def _row(queue: dict[str, Any]) -> list[str | None]:
    counts = [
        figure(queue.get(f"{name}_at_least", queue[name]), _accuracy(queue, name))
        for name in _FIGURES
    ]
    wait = duration(queue["oldest_due_seconds"])
    if wait and "oldest_due_seconds" in queue["estimated"]:
        wait = f"~{wait}"
    return [queue["queue"], *counts, wait, "paused" if queue["paused"] else ""]


def _accuracy(queue: dict[str, Any], name: str) -> str:
    if f"{name}_at_least" in queue:  # its estimate rests on too few pages to be shown
        return "at least"
    return "estimate" if name in queue["estimated"] else "exact"


@main.command()
@single_option("--queue", help="Only this queue.")
@json_option
@with_app
def backlog(app: Queuety, queue: str | None, as_json: bool) -> None:
    """Show each queue's due and running jobs, cheaply."""
    queues = app.internals.connector.run(queries.backlog())
    most_counted = _most_counted(queues)
    if queue is not None:
        # An idle queue may have no row, and a script that scales its workers needs the zeros.
        idle = {"queue": to_name("queue", queue), "due": 0, "processing": 0, "oldest_due_at": None}
        queues = [each for each in queues if each["queue"] == queue] or [idle]
    if as_json:
        print_json(queues)
    elif queues:
        accuracies = ["estimate" if each["due"] > most_counted else "exact" for each in queues]
        rows = (
            [
                each["queue"],
                figure(each["due"], accuracy),
                f"{each['processing']:,}",
                each["oldest_due_at"] and age(each["oldest_due_at"]),
            ]
            for each, accuracy in zip(queues, accuracies, strict=True)
        )
        print_table(["queue", ">due", ">processing", ">oldest due"], rows)
        explain_figures(accuracies)
    else:
        say("No job is due or running.")


def _most_counted(backlog: list[dict[str, Any]]) -> int:
    """Up to where `due` is exact. The view has no column for it; see queuety.due_figures."""
    long_queues = sum(each["due"] > 100 for each in backlog)
    return max(100_000 // max(long_queues, 1), 100)
