"""The command that shows the queue at work on a throwaway PostgreSQL."""

import os
import subprocess
import sys
from contextlib import suppress

import click

from queuety_pg.app import Queuety
from queuety_pg.cli.base import main, require_extra
from queuety_pg.cli.output import print_table, say
from queuety_pg.cli.steps import print_steps
from queuety_pg.database import queries
from queuety_pg.local_server import LocalServer
from queuety_pg.values.errors import QueuetyError

_DEMO_SQL = """SELECT queuety_dispatch('greet', '{"name": "SQL"}', priority => 2)"""


@main.command()
@click.option("--dashboard", is_flag=True, help="Serve the dashboard, to approve the order there.")
def demo(dashboard: bool) -> None:
    """Work a few jobs and a workflow on a throwaway PostgreSQL."""
    from queuety_pg.cli.demo_app import app  # here, since importing it creates an app

    if dashboard:
        require_extra("dashboard", "--dashboard", "jinja2", "starlette", "uvicorn")
    _announce("Starting a throwaway PostgreSQL")
    with LocalServer.temporary(settings={"fsync": "off"}) as server, app:
        app.internals.connector.override(dsn=server.dsn, listen_dsn=server.dsn)
        app.migrate()

        _announce("Dispatching from Python, and from SQL")
        order_id = _dispatch_jobs(app)
        _announce("Working them with `queuety-pg flush`")
        _flush(server.dsn)
        _announce("The outcome, as the queuety_jobs view has it")
        _print_jobs(app)

        _announce(f"Job {order_id} has stored two steps, and holds no worker while it waits")
        _print_workflow(app, order_id)
        if dashboard:
            _serve_dashboard(app, server.dsn, order_id)
        else:
            _announce("Approving it. With --dashboard, you do that in your browser")
            app.signal(order_id, "approval", {"by": "Ada"})
            say(f"app.signal({order_id}, 'approval', {{'by': 'Ada'}})")
            _flush(server.dsn)
        _print_workflow(app, order_id)
    _announce("The server is gone. `queuety-pg dev` starts one that stays.")


def _dispatch_jobs(app: Queuety) -> int:
    """Returns the workflow's id."""
    with app.internals.connector.pool.connection() as connection:
        first = app.dispatch("greet", {"name": "Python"})
        say("app.dispatch('greet', {'name': 'Python'})")
        connection.execute(_DEMO_SQL)
        say(_DEMO_SQL)
        with connection.transaction(force_rollback=True):
            app.dispatch("greet", {"name": "nobody"}, conn=connection)
        say("and one in a transaction that rolls back, which will never run")
    flaky = app.dispatch("call_flaky_api", after=first)
    app.dispatch("greet", {"name": "a job that waited for the API"}, after=flaky)
    app.dispatch("charge_expired_card")
    say("and three more: one that fails once, one that waits for it, and one that gives up")
    say("and a workflow: an order that needs an approval within three days")
    return app.dispatch("fulfil_order", {"items": ["lamp", "desk"]})


def _print_jobs(app: Queuety) -> None:
    listed = app.internals.connector.run(queries.list_jobs(None, None, None, None, most=50))
    jobs = [job for entry in reversed(listed["jobs"]) if (job := app.get(entry["id"]))]
    print_table(
        [">id", "handler", "status", ">attempts", "result or error"],
        ([j.id, j.handler, j.status, j.attempts, j.result or j.last_error] for j in jobs),
    )


def _print_workflow(app: Queuety, job_id: int) -> None:
    if job := app.internals.connector.run(queries.inspect(job_id)):
        print_steps(job)


def _serve_dashboard(app: Queuety, dsn: str, order_id: int) -> None:
    """With a worker beside it, until Ctrl-C."""
    from queuety_pg.dashboard import create_dashboard, standalone

    pages = create_dashboard(app, authorize=standalone.AccessCheck([], password=None))
    with standalone.listen("127.0.0.1", 0) as listener, _start_worker("work", dsn) as worker:
        try:
            address = f"http://127.0.0.1:{listener.getsockname()[1]}/jobs/{order_id}"
            with suppress(KeyboardInterrupt):
                _announce(f"Send the approval at {address} and watch it go on. Ctrl-C ends this.")
                standalone.serve(pages, listener)
        finally:
            worker.terminate()


def _flush(dsn: str) -> None:
    with _start_worker("flush", dsn) as worker:
        if worker.wait() != 0:
            raise QueuetyError("the demo's worker failed; its log is above")


def _start_worker(command: str, dsn: str) -> subprocess.Popen[bytes]:
    """The DSN goes in the environment, since other users can read a command line."""
    return subprocess.Popen(
        [sys.executable, "-m", "queuety_pg", command, "--app", "queuety_pg.cli.demo_app:app"],
        env={**os.environ, "QUEUETY_DSN": dsn, "QUEUETY_LISTEN_DSN": dsn},
    )


def _announce(title: str) -> None:
    click.secho(f"\n{title}", bold=True)
