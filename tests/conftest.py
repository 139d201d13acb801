import gc
import os
import signal

import pytest
from click.testing import CliRunner
from psycopg.conninfo import conninfo_to_dict

from queuety_pg import Queuety
from queuety_pg.cli import main
from queuety_pg.database import schema
from tests.support import journal as journaling
from tests.support.database import Database, scratch_database
from tests.support.processes import WorkerProcess, run_command
from tests.support.server import database_server


def pytest_configure():
    # `make test &` ignores SIGINT and `nohup` ignores SIGHUP, and so would every process that the
    # tests start and then signal. A handler that does nothing is not inherited.
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda number, frame: None)


def pytest_collection_finish():
    gc.freeze()  # The test modules and all that they import stay, so no collection need walk them.


@pytest.fixture(scope="session")
def server_dsn():
    with database_server() as dsn:
        yield dsn


@pytest.fixture(scope="session")
def template(server_dsn):
    with scratch_database(server_dsn) as dsn:
        schema.migrate(dsn)
        yield conninfo_to_dict(dsn)["dbname"]


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name == "DATABASE_URL" or (name.startswith("QUEUETY_") and "_TEST_" not in name):
            monkeypatch.delenv(name)


@pytest.fixture
def dsn(server_dsn, template, monkeypatch, _no_outside_settings):
    """A database of the test's own with the schema installed, also set as QUEUETY_DSN."""
    with scratch_database(server_dsn, template) as dsn:
        monkeypatch.setenv("QUEUETY_DSN", dsn)
        yield dsn


@pytest.fixture
def empty_dsn(server_dsn):
    with scratch_database(server_dsn) as dsn:
        yield dsn


@pytest.fixture
def db(dsn):
    database = Database(dsn)
    with database.connection:
        yield database


@pytest.fixture
def app(dsn):
    """An app without handlers, which job classes dispatch through."""
    with Queuety(dsn) as app:
        app.set_default()
        yield app


@pytest.fixture
def journal(tmp_path, monkeypatch):
    journal = journaling.Journal(tmp_path)
    monkeypatch.setenv(journaling.VARIABLE, str(journal.path))
    return journal


@pytest.fixture
def cli(dsn, journal):
    return run_command


@pytest.fixture
def command(dsn):
    """Runs a command in this process, which is much quicker than `cli`. Returns all its output."""

    def command(*arguments, status=0, input=None):
        arguments = [str(argument) for argument in arguments]
        done = CliRunner().invoke(main, arguments, input, catch_exceptions=False, color=True)
        assert done.exit_code == status, done.output
        return done.output

    return command


@pytest.fixture
def start_worker(dsn, journal, tmp_path):
    """start_worker("basic", "--concurrency", 2, QUEUETY_POLL_INTERVAL=60) runs tests.apps.basic."""
    started = []

    def start(app, *flags, command="work", **environment):
        location = app if ":" in app else f"tests.apps.{app}:app"
        log_path = tmp_path / f"worker-{len(started)}.log"
        started.append(WorkerProcess([command, "--app", location, *flags], log_path, **environment))
        return started[-1]

    yield start
    for worker in started:
        worker.kill()
        print(worker.log[-5000:])  # shown if the test failed


@pytest.fixture
def flush(start_worker):
    def flush(app, *flags, **environment):
        worker = start_worker(app, *flags, command="flush", **environment)
        assert worker.wait() == 0, worker.log
        return worker

    return flush
