"""The command that finds jobs."""

import sys
from dataclasses import dataclass, field

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.arguments import JOB_ID
from queuety_pg.cli.base import main, with_app
from queuety_pg.cli.filters import with_filter
from queuety_pg.cli.output import (
    age,
    counted,
    json_option,
    local_time,
    print_json,
    print_table,
    say,
    screen_width,
    shorten,
)
from queuety_pg.cli.progress import INTERRUPTED, progress_line
from queuety_pg.cli.tables import cut, table_lines
from queuety_pg.database import queries
from queuety_pg.database.queries import Row
from queuety_pg.dispatching.finding import JOBS_PER_CALL
from queuety_pg.logs import printable
from queuety_pg.values.job_filter import JobFilter


@dataclass
class _Search:
    jobs: list[Row] = field(default_factory=list)
    before: int | None = None  # where it goes on
    oldest_id: int | None = None  # of all stored jobs
    is_finished: bool = False
    is_interrupted: bool = False


@main.command("list")
@with_filter(last_wins=("--status", "--queue", "--handler"))
@click.option("--limit", type=click.IntRange(min=1), default=50, show_default=True)
@click.option("--before", type=JOB_ID, metavar="ID", help="Only older jobs, for the next page.")
@json_option
@with_app
def list_jobs(
    app: Queuety, wanted: JobFilter, limit: int, before: int | None, as_json: bool
) -> None:
    """List the jobs that match every filter, newest first."""
    search = _search(app, wanted, limit, before)
    if as_json:
        print_json(search.jobs)
    elif search.jobs and (width := screen_width()):
        _print_for_screen(search.jobs, width)
    elif search.jobs:
        _print_for_pipe(search.jobs)
    elif search.is_finished:
        say("No jobs match.")
    # A script may have merged the two streams, and must still get nothing but JSON.
    if not as_json or search.is_interrupted or sys.stderr.isatty():
        say(_how_far(search, before), err=True)
        if search.before is not None:
            say(f"Go on with --before {search.before}.", err=True)
    if search.is_interrupted:
        sys.exit(INTERRUPTED)


def _search(app: Queuety, wanted: JobFilter, limit: int, before: int | None) -> _Search:
    search = _Search(before=before)
    try:
        with progress_line() as show:
            while len(search.jobs) < limit and not search.is_finished:
                most = min(limit - len(search.jobs), JOBS_PER_CALL)
                page = app.internals.connector.run(queries.find_jobs(wanted, search.before, most))
                search.jobs += page["jobs"]
                search.before, search.oldest_id = page["next"], page["oldest_id"]
                search.is_finished = search.before is None
                if not search.is_finished:
                    share = _share_searched(page, before)
                    show(f"Searched {share:.0%}, back to job {page['next']}: {_found(search)}")
    except KeyboardInterrupt:
        search.is_interrupted = True
    return search


def _share_searched(page: Row, before: int | None) -> float:
    start = min(page["newest_id"], before or page["newest_id"])
    return float(max(start - page["next"], 0) / max(start - page["oldest_id"], 1))


def _found(search: _Search) -> str:
    return f"found {counted(len(search.jobs), 'job')}"


def _how_far(search: _Search, start: int | None) -> str:
    if search.is_finished:
        return f"Searched all jobs{f' before {start}' if start else ''}: {_found(search)}."
    if search.before == start:
        return "Stopped before any job was searched."
    verb = "Stopped at" if search.is_interrupted else "Searched back to"
    return f"{verb} job {search.before} (the oldest is {search.oldest_id}): {_found(search)}."


def _print_for_screen(jobs: list[Row], width: int) -> None:
    """A last error gets a line of its own, since there is no room for it beside the payload."""
    headings = [">id", "~queue", "~handler", "status", ">tries", ">since", "~payload"]
    rows = (
        [
            *(job[key] for key in ("id", "queue", "handler")),
            job["status"] if job["state"] in (None, "due") else job["state"],
            _attempts(job),
            age(_status_began_at(job)),
            job["payload_start"],
        ]
        for job in jobs
    )
    heading, *lines = table_lines(headings, rows, width)
    indent = " " * heading.index("QUEUE")
    click.echo(heading)
    for job, line in zip(jobs, lines, strict=True):
        click.echo(line)
        if job["last_error"]:
            click.secho(cut(indent + printable(job["last_error"]), width), dim=True)


def _print_for_pipe(jobs: list[Row]) -> None:
    """One line for each job. Scripts count its columns, so new ones go at the end."""
    headings = [">id", "queue", "handler", "status", ">attempts", "created", "last error"]
    rows = (
        [
            *(job[key] for key in ("id", "queue", "handler", "status")),
            _attempts(job),
            local_time(job["created_at"]),
            shorten(job["last_error"], 60),
            job["state"],
            job["payload_start"],
        ]
        for job in jobs
    )
    print_table([*headings, "state", "payload"], rows)


def _status_began_at(job: Row) -> str:
    """For a pending job, its dispatch. Nothing records when it was put back."""
    key = {"pending": "created_at", "processing": "started_at"}.get(job["status"], "finished_at")
    return str(job[key] or job["created_at"])


def _attempts(job: Row) -> str:
    return f"{job['attempts']}/{job['max_attempts']}"
