"""Commands that show jobs."""

import json
from typing import Any, get_args

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import json_option, local_time, print_json, print_table, say, shorten
from queuety_pg.cli.steps import print_steps
from queuety_pg.database import queries
from queuety_pg.dispatching.waiting import no_such_job
from queuety_pg.values.records import Priority, Status


@main.command("list")
@click.option("--queue", help="Only this queue.")
@click.option("--status", type=click.Choice(get_args(Status)))
@click.option("--handler", help="Only this handler.")
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@click.option("--before", type=JOB_ID, metavar="ID", help="Only older jobs, for the next page.")
@json_option
@with_app
def list_jobs(
    app: Queuety,
    queue: str | None,
    status: str | None,
    handler: str | None,
    limit: int,
    before: int | None,
    as_json: bool,
) -> None:
    """List jobs, newest first."""
    jobs: list[dict[str, Any]] = []
    while len(jobs) < limit:
        most = min(limit - len(jobs), 1000)
        page = app.internals.connector.run(queries.list_jobs(queue, status, handler, before, most))
        jobs += page["jobs"]
        if (before := page["next"]) is None:
            break

    if as_json:
        print_json(jobs)
    elif jobs:
        print_jobs(jobs)
    else:
        say("No jobs match.")


def print_jobs(jobs: list[dict[str, Any]]) -> None:
    rows = (
        [
            *(job[key] for key in ("id", "queue", "handler", "status")),
            f"{job['attempts']}/{job['max_attempts']}",
            local_time(job["created_at"]),
            shorten(job["last_error"], 60),
        ]
        for job in jobs
    )
    print_table([">id", "queue", "handler", "status", ">attempts", "created", "last error"], rows)


@main.command()
@click.argument("id", type=JOB_ID)
@json_option
@with_app
def inspect(app: Queuety, id: int, as_json: bool) -> None:
    """Show a job, its steps and failed attempts, and why it waits."""
    job = app.internals.connector.run(queries.inspect(id))
    if job is None:
        raise no_such_job(id)
    if as_json:
        print_json(job)
        return

    say(f"Job {id} is {job['status']}.")
    if job["status"] == "pending":
        for reason in job["waiting_because"] or ["its turn has not come yet"]:
            say(f"  waiting: {reason}")
    if "holds_line" in job:
        say(f"  it holds the line of order key {job['order_key']} until it is retried or purged")
    if "result_loss" in job:
        say(f"  its result is not whole: {job['result_loss']}")
    say()
    for label, value in _facts(job).items():
        if value:
            say(f"{label:<10}{value}")
    print_steps(job)
    for failure in job["failures"]:
        say()
        say(f"Attempt {failure['attempt']} failed at {local_time(failure['failed_at'])}:")
        text = failure["traceback"] or f"{failure['error_type']}: {failure['message']}"
        for line in text.rstrip("\n").split("\n"):
            say(f"  {line}")


def _facts(job: dict[str, Any]) -> dict[str, str | None]:
    values = {
        key: None if job[key] is None else shorten(json.dumps(job[key], ensure_ascii=False), 2000)
        for key in ("payload", "progress", "result")
    }
    return {
        "handler": job["handler"],
        "queue": job["queue"],
        "priority": Priority(job["priority"]).name.lower(),
        "attempts": f"{job['attempts']} of {job['max_attempts']}",
        "snoozes": job["snoozes"] and str(job["snoozes"]),
        "created": local_time(job["created_at"]),
        "due": None if job["is_suspended"] else local_time(job["available_at"]),
        "expires": local_time(job.get("expires_at")),
        "started": local_time(job["started_at"]),
        "finished": local_time(job["finished_at"]),
        "run by": _run_by(**job["run_by"]) if "run_by" in job else None,
        "parents": ", ".join(map(str, job["parents"])),
        "children": ", ".join(map(str, job["children"])),
        **values,
    }


def _run_by(job_id: int, step: str | None) -> str:
    return f"job {job_id}, in its step {step}" if step else f"job {job_id}"
