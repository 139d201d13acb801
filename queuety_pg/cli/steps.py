"""Signalling a job, and how `inspect` shows its steps."""

from datetime import datetime
from typing import Any

import click
import msgspec

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID, json_text
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import (
    counted,
    duration,
    json_option,
    local_time,
    one_line_json,
    print_json,
    print_table,
    say,
    shorten,
)
from queuety_pg.dispatching.waiting import no_such_job
from queuety_pg.values.errors import QueuetyError

_OUTCOME_WIDTH = 70


@main.command()
@click.argument("id", type=JOB_ID)
@click.argument("name")
@click.option("--value", type=json_text, metavar="JSON", help="What the job receives.")
@json_option
@with_app
def signal(app: Queuety, id: int, name: str, value: msgspec.Raw | None, as_json: bool) -> None:
    """Send a job a signal. It is kept until the job receives it."""
    if not app.signal(id, name, value):
        raise _why_refused(app, id)
    if as_json:
        print_json({"id": id, "signal": name})
    else:
        say(f"Sent the signal {name} to job {id}.")


def _why_refused(app: Queuety, id: int) -> QueuetyError:
    try:
        job = app.get(id)
    except QueuetyError:  # a role that may only dispatch can signal a job, but not read it
        return QueuetyError(f"job {id} has completed, was cancelled or does not exist")
    if job is None:
        return no_such_job(id)
    status = "being cancelled" if job.status == "processing" else job.status
    return QueuetyError(f"job {id} is {status}, so it would never receive a signal")


def print_steps(job: dict[str, Any]) -> None:
    """The steps and signals of a job as `inspect` returns it."""
    if steps := job["steps"]:
        say()
        say(_heading(job["step_count"], "step", len(steps)))
        print_table([">#", "step", "kind", "started", ">took", "outcome"], map(_row, steps))
    for step in steps:
        if children := step.get("children"):
            say(f"Children of {step['name']}: {_children_in_words(children)}")
    if signals := job["signals"]:
        say()
        say(_heading(job["signal_count"], "unreceived signal", len(signals)))
        rows = ([each["name"], local_time(each["sent_at"]), _value(each)] for each in signals)
        print_table(["signal", "sent", "value"], rows)


def _heading(total: int, noun: str, shown: int) -> str:
    return counted(total, noun) + (f", of which {shown:,} are shown:" if shown < total else ":")


def _row(step: dict[str, Any]) -> list[object]:
    took = None
    if step["finished_at"]:
        start, end = (datetime.fromisoformat(step[key]) for key in ("started_at", "finished_at"))
        took = duration((end - start).total_seconds())
    name, started = step["name"], local_time(step["started_at"])
    return [step["number"], name, step["kind"], started, took, _outcome(step)]


def _outcome(step: dict[str, Any]) -> str | None:
    if error := step["error"]:
        child = f": job {error['job_id']} {error.get('status', '')}" if "job_id" in error else ""
        return f"{error['type']}{child}"
    if step["state"] == "waiting" and step["deadline"]:
        return f"waiting until {local_time(step['deadline'])}"
    if step["state"] != "finished":
        return str(step["state"])
    return None if step["kind"] == "sleep" else _value(step, "result")


def _value(holder: dict[str, Any], key: str = "value") -> str | None:
    if f"{key}_start" not in holder:
        return shorten(one_line_json(holder[key]), _OUTCOME_WIDTH)
    return f"{holder[f'{key}_start'][:50]}... ({holder[f'{key}_bytes']:,} bytes)"


def _children_in_words(children: dict[str, Any]) -> str:
    named = [f"{job['id']} {job['status']}" for job in children["jobs"]]
    if len(named) == children["total"]:
        return ", ".join(named) or "none"
    counts = [f"{count:,} {status}" for status, count in children["counts"].items()]
    if uncounted := children["total"] - sum(children["counts"].values()):
        counts.append(f"{uncounted:,} not counted")
    examples = f", such as {', '.join(named)}" if named else ""
    return f"{counted(children['total'], 'job')} ({', '.join(counts)}){examples}"
