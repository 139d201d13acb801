"""The command that shows all that is known of one job."""

import click
import msgspec

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.output import (
    counted,
    json_option,
    local_time,
    one_line_json,
    print_exact_json,
    say,
    shorten,
)
from queuety_pg.cli.remedies import remedies
from queuety_pg.cli.steps import print_steps
from queuety_pg.database import queries
from queuety_pg.database.queries import Row
from queuety_pg.dispatching.waiting import no_such_job
from queuety_pg.values.records import Priority

_VALUE_WIDTH = 2000

# A payload may be copied from here into `edit`, so its numbers must keep their digits.
_decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


@main.command()
@click.argument("id", type=JOB_ID)
@json_option
@with_app
def inspect(app: Queuety, id: int, as_json: bool) -> None:
    """Show a job, why it waits, and what would help."""
    text = app.internals.connector.run(queries.inspect(id).returning(msgspec.Raw))
    if (job := _decode_exactly(text)) is None:
        raise no_such_job(id)
    if as_json:
        print_exact_json(job)
        return

    _print_situation(job)
    say()
    for label, value in _facts(job).items():
        if value:
            say(f"{label:<10}{value}")
    print_steps(job)
    _print_failures(job)
    _print_actions(job)
    _print_remedies(job)


def _print_situation(job: Row) -> None:
    say(f"Job {job['id']} is {job['status']}.")
    if job["status"] == "pending":
        for reason in job["waiting_because"] or ["its turn has not come yet"]:
            say(f"  waiting: {reason}")
    else:
        for reason in job["waiting_because"]:
            say(f"  {reason}")
    if blocker := job["blocker"]:
        ahead = f", {counted(blocker['distance'], 'job')} ahead" * (blocker["distance"] > 1)
        named = f"job {blocker['id']} ({blocker['handler']}{ahead})"
        say(f"  blocked by: {named}, which is {blocker['status']}")
        for reason in blocker["reasons"]:
            say(f"    {reason}")
    if "cancelled_with" in job:
        say(f"  it was cancelled with its ancestor, job {job['cancelled_with']}")
    if error := _error_without_failure(job):
        say(f"  last error: {shorten(error, _VALUE_WIDTH)}")
    if "holds_line" in job:
        key = job["order_key"]
        say(f"  it holds the line of order key {key} until it is retried, skipped or discarded")
    if "result_loss" in job:
        say(f"  its result is not whole: {job['result_loss']}")


def _error_without_failure(job: Row) -> str | None:
    """The last error, unless it is that of a failed attempt, which is shown in full below."""
    shown = (
        each["error_type"] + (f": {each['message']}" if each["message"] else "")
        for each in job["failures"]
    )
    return None if job["last_error"] in shown else job["last_error"]


def _facts(job: Row) -> dict[str, str | None]:
    cancelled = ", which was cancelled" if job["is_batch_cancelled"] else ""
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
        "worker": job["worker"] and job["worker"]["name"],
        "schedule": job["schedule"],
        "batch": job["batch_id"] and f"{job['batch_id']}{cancelled}",
        "group": job["group"],
        "rate key": job["rate_key"],
        "order key": job.get("order_key"),
        "run by": _run_by(**job["run_by"]) if "run_by" in job else None,
        "parents": ", ".join(map(str, job["parents"])),
        "children": ", ".join(map(str, job["children"])),
        "options": _value(job["options"] or None),
        **{key: _value(job[key]) for key in ("payload", "progress", "result")},
    }


def _value(value: object) -> str | None:
    return None if value is None else shorten(one_line_json(value), _VALUE_WIDTH)


def _run_by(job_id: int, step: str | None) -> str:
    return f"job {job_id}, in its step {step}" if step else f"job {job_id}"


def _print_failures(job: Row) -> None:
    for failure in job["failures"]:
        say()
        say(f"Attempt {failure['attempt']} failed at {local_time(failure['failed_at'])}:")
        text = failure["traceback"] or f"{failure['error_type']}: {failure['message']}"
        for line in text.rstrip("\n").split("\n"):
            say(f"  {line}")


def _print_actions(job: Row) -> None:
    if not (actions := job["actions"]):
        return
    shown = f", of which the last {len(actions)} are shown" * (len(actions) < job["action_count"])
    say()
    say(f"{counted(job['action_count'], 'action')}{shown}:")
    for each in actions:
        # They are recorded under the names of the SQL functions.
        name = "edit" if each["action"] == "set_payload" else each["action"].replace("_", "-")
        outcome = f", as job {each['new_job_id']}" if each.get("new_job_id") else ""
        say(f"  {local_time(each['acted_at'])}  {name} by {each['actor']}{outcome}")
        if "old_payload_start" in each:
            size = f"{each['old_payload_bytes']:,} bytes; the view queuety_actions has all"
            say(f"    the payload was {each['old_payload_start']}... ({size})")
        elif each["action"] == "set_payload":
            say(f"    the payload was {one_line_json(each.get('old_payload'))}")


def _print_remedies(job: Row) -> None:
    if found := list(remedies(job)):
        say()
        say("What would help:")
        width = max(len(command) for command, _ in found)
        for command, effect in found:
            say(f"  {command:<{width}}  # {effect}")
