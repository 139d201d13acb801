"""Commands that change jobs: one at a time, or all that match a filter."""

import functools
import json
from collections.abc import Callable
from typing import Any, BinaryIO, NoReturn

import click
import msgspec

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID, json_payload
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.filters import with_filter
from queuety_pg.cli.many_jobs import (
    Outcome,
    act_on_ids,
    act_on_matches,
    act_on_one,
    and_descendants,
)
from queuety_pg.cli.output import command_line, counted, json_option, print_json, say
from queuety_pg.cli.progress import may_wait_for_lock
from queuety_pg.cli.repeats import single_option
from queuety_pg.dispatching.selection import Action
from queuety_pg.dispatching.verbs import VERBS
from queuety_pg.dispatching.waiting import no_such_job
from queuety_pg.values.errors import InvalidInput, QueuetyError
from queuety_pg.values.job_filter import JobFilter

OnOneJob = Callable[..., str]  # takes the app and an id, and returns what to tell the user


def _job_command(action: Action) -> Callable[[OnOneJob], click.Command]:
    """Makes a command that takes several ids or a filter, of a function that acts on one job."""

    def decorate(on_one_job: OnOneJob) -> click.Command:
        @main.command(VERBS[action].path, epilog="Give ids or filters, but not both.")
        @click.argument("ids", metavar="[ID]...", type=JOB_ID, nargs=-1)
        @with_filter()
        @single_option("--limit", type=click.IntRange(min=1), help="Only so many, the newest.")
        @click.option("--yes", "-y", is_flag=True, help="Do not ask before acting on a filter.")
        @json_option
        @with_app
        @functools.wraps(on_one_job)
        def command(
            app: Queuety,
            *,
            ids: tuple[int, ...],
            wanted: JobFilter,
            limit: int | None,
            yes: bool,
            as_json: bool,
            **own_flags: Any,
        ) -> None:
            if bool(ids) == bool(wanted.given()):
                raise click.UsageError("give either jobs' ids, or filters such as --handler")
            if ids and limit:
                raise click.UsageError("--limit goes with filters, not with ids")
            if len(ids) == 1 and not as_json:
                say(on_one_job(app, ids[0], **own_flags))
            elif own_flags.get("from_step") is not None:
                raise click.UsageError("--from-step takes one job's id, and no filter or --json")
            elif ids:
                act_on_ids(app, action, ids, as_json)
            else:
                act_on_matches(app, action, wanted, limit, yes, as_json)

        return command

    return decorate


@_job_command("retry")
@click.option("--from-step", metavar="NAME", help="Forget this step and the later ones first.")
def retry(app: Queuety, id: int, from_step: str | None) -> str:
    """Give buried jobs one more execution."""
    with may_wait_for_lock(id):
        was_retried = app.retry(id, from_step=from_step)
    if not was_retried:
        _refuse(app, id, "only a buried job can be retried")
    return f"Job {id} is pending again."


@_job_command("cancel")
def cancel(app: Queuety, id: int) -> str:
    """Cancel pending or running jobs, and their descendants."""
    outcome = act_on_one(app, "cancel", id)
    job = app.get(id)
    if outcome.refused:
        hint = f". Try `{command_line('discard', id)}`" if job and job.status == "buried" else ""
        _refuse(app, id, f"it has finished, or is being cancelled already{hint}")
    if outcome.descendants:  # standard output stays as the scripts of version 0.1 know it
        say(f"Cancelled {counted(outcome.descendants, 'descendant')} of job {id}.", err=True)
    is_running = job is not None and job.status == "processing"
    return f"Job {id} is being stopped." if is_running else f"Job {id} is cancelled."


@_job_command("run_now")
def run_now(app: Queuety, id: int) -> str:
    """Make delayed or backing-off jobs due."""
    _act_or_refuse(app, "run_now", id, "cannot be run now")
    return f"Job {id} is due."


@_job_command("skip")
def skip(app: Queuety, id: int) -> str:
    """Complete pending or buried jobs without running them."""
    _act_or_refuse(app, "skip", id, "cannot be skipped")
    return f"Job {id} is completed, without running."


@_job_command("discard")
def discard(app: Queuety, id: int) -> str:
    """Cancel pending or buried jobs, and their descendants."""
    outcome = _act_or_refuse(app, "discard", id, "cannot be discarded")
    return f"Job {id} is cancelled{and_descendants(outcome)}."


def _act_or_refuse(app: Queuety, action: Action, id: int, refusal: str) -> Outcome:
    """Unlike the app's method, this gets the database's reason for doing nothing."""
    outcome = act_on_one(app, action, id)
    if reason := outcome.refused.get(id):
        raise QueuetyError(f"job {id} {refusal}: {reason}") if app.get(id) else no_such_job(id)
    return outcome


def _refuse(app: Queuety, id: int, reason: str) -> NoReturn:
    job = app.get(id)
    raise QueuetyError(f"job {id} is {job.status}; {reason}") if job else no_such_job(id)


@main.command()
@click.argument("id", type=JOB_ID)
@single_option("--payload", type=json_payload, metavar="JSON", help="The whole new payload.")
@single_option(
    "--from", "source", type=click.File("rb"), help="A file that holds it; - for standard input."
)
@json_option
@with_app
def edit(
    app: Queuety, id: int, payload: msgspec.Raw | None, source: BinaryIO | None, as_json: bool
) -> None:
    """Replace a pending or buried job's payload."""
    if (payload is None) == (source is None):
        raise click.UsageError("give either --payload JSON or --from FILE")
    payload = _read_payload(source) if source else payload
    with may_wait_for_lock(id):
        was_edited = app.set_payload(id, payload)
    if not was_edited:
        _refuse(app, id, "only a pending or buried job can be edited")
    if as_json:
        print_json({"id": id})
    elif (job := app.get(id)) and job.status == "buried":
        say(f"Job {id} has its new payload. It stays buried until `{command_line('retry', id)}`.")
    else:
        say(f"Job {id} has its new payload.")


def _read_payload(source: BinaryIO) -> msgspec.Raw:
    """Windows editors add a byte-order mark, and PowerShell's > writes UTF-16."""
    data = source.read()
    try:
        return json_payload(data.decode(json.detect_encoding(data)).strip())
    except UnicodeError:
        raise InvalidInput("the new payload is not UTF-8; save the file as UTF-8") from None
    except ValueError as error:
        problem = error if data.strip() else "it is empty"
        raise InvalidInput(f"the new payload is not one JSON value: {problem}") from None


@main.command()
@click.argument("id", type=JOB_ID)
@json_option
@with_app
def rerun(app: Queuety, id: int, as_json: bool) -> None:
    """Dispatch a finished job anew, and print the new job's id."""
    with may_wait_for_lock(id):
        new_id = app.rerun(id)
    print_json({"id": new_id} if as_json else new_id)
