"""The package as users get it, away from this checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, datetime
from uuid import UUID

import httpx

from queuety_pg import Queuety
from queuety_pg.local_server.folders import make_temporary_directory
from tests.support.database import Database
from tests.support.processes import COMMAND, ROOT, WorkerProcess
from tests.support.terminal import CTRL_C, Terminal
from tests.support.waiting import PATIENCE, until

TASKS = """
import pathlib, queuety_pg
app = queuety_pg.Queuety()

@app.handler("welcome")
def welcome(user):
    return [user["name"], queuety_pg.__file__]
"""
TRIGGER = """
CREATE TABLE users (name text);
CREATE FUNCTION welcome() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM queuety_dispatch('welcome', to_jsonb(NEW));
    RETURN NEW;
END $$;
CREATE TRIGGER welcome AFTER INSERT ON users FOR EACH ROW EXECUTE FUNCTION welcome();
BEGIN; INSERT INTO users VALUES ('rolled back'); ROLLBACK;
INSERT INTO users VALUES ('Ada');
"""


def run(*command, **options):
    return subprocess.run(command, check=True, timeout=5 * PATIENCE, **options)


def test_from_a_wheel_a_trigger_fired_by_psql_wakes_an_idle_worker(site, empty_dsn, tmp_path):
    (tmp_path / "tasks.py").write_text(TASKS)
    environment = {"PYTHONPATH": str(site), "QUEUETY_DSN": empty_dsn}
    run(site / "bin" / "queuety-pg", "migrate", cwd=tmp_path, env=os.environ | environment)
    arguments = ["work", "--app", "tasks:app", "--poll-interval", 600]
    worker = WorkerProcess(arguments, tmp_path / "log", tmp_path, COMMAND, **environment)
    db = Database(empty_dsn)
    try:
        db.wait_until_asleep()
        run("psql", "--set=ON_ERROR_STOP=1", empty_dsn, input=TRIGGER, text=True)
        [(job_id,)] = db.rows("SELECT id FROM queuety_jobs")
        assert db.wait_for(job_id).result == ["Ada", str(site / "queuety_pg" / "__init__.py")]
    finally:
        worker.kill()
        db.connection.close()


def test_from_a_wheel_an_application_ported_from_celery_runs(site, empty_dsn, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "billing", tmp_path / "billing")
    environment = {"PYTHONPATH": str(site), "QUEUETY_DSN": empty_dsn, "PYTHONWARNINGS": "error"}
    options = {"cwd": folder, "env": os.environ | environment, "text": True}
    run(site / "bin" / "queuety-pg", "migrate", "--app", "billing:app", **options)
    arguments = ["work", "--app", "billing:app"]
    worker = WorkerProcess(arguments, tmp_path / "log", folder, COMMAND, **environment)

    def text_of(name):
        return until(lambda: (folder / name).exists() and (folder / name).read_text())

    try:
        output = run(sys.executable, "month_end.py", stdout=subprocess.PIPE, **options).stdout
        assert text_of(f"{UUID(int=7)}.txt") == "Ada owes 100.00 by 2030-01-31."
        assert text_of("total.txt") == "100 accounts owe 49.50."
        assert "was alive at" in text_of("heartbeat.txt")
    finally:
        worker.kill()
    invoice, buried, expired = output.splitlines()
    assert invoice == (
        f"Invoice(customer={UUID(int=7)!r}, gross=Decimal('100.0000'),"
        f" due={datetime(2030, 1, 31, tzinfo=UTC)!r}, to=Address(name='Ada', country='NO'))"
    )
    assert buried == "buried after 2 attempts: KeyError: 'XX'"
    assert expired.startswith("cancelled: ") and "the job expired at" in expired


def test_the_demo_runs_its_jobs(cli):
    outcome = cli("demo").stdout
    assert "Hello from Python" in outcome and "Hello from SQL" in outcome
    assert "Bury: the card has expired" in outcome and "Hello from nobody" not in outcome
    before, after = outcome.split("Approving it")
    assert "waiting until" in before and '"shipped 2 parcels"' in after


def test_the_demos_order_is_approved_from_its_dashboard():
    with Terminal("demo", "--dashboard") as terminal:
        terminal.expect("Ctrl-C ends this")
        page = re.search(r"http://\S+", terminal.screen)[0]
        with httpx.Client(trust_env=False, timeout=PATIENCE) as browser:
            assert "Send the signal" in browser.get(page).text
            form = {"token": browser.cookies["queuety_token"], "value": "true"}
            assert browser.post(f"{page}/signal?name=approval", data=form).status_code == 303
            until(lambda: "shipped 2 parcels" in browser.get(page).text)
        terminal.type(CTRL_C)
        assert terminal.wait() == 0
        assert "The server is gone" in terminal.screen


def test_dev_keeps_its_jobs_from_run_to_run():
    directory = make_temporary_directory()
    try:
        for expected_id, stop in ((1, signal.SIGINT), (2, signal.SIGTERM)):
            command = [*COMMAND, "dev", "--directory", directory]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as dev:
                try:
                    dsn = dev.stdout.readline().removeprefix("export QUEUETY_DSN=")
                    with Queuety(dsn) as app:
                        assert app.dispatch("h") == expected_id
                    dev.send_signal(stop)
                    assert dev.wait(PATIENCE) == 0
                finally:
                    dev.terminate()
    finally:
        shutil.rmtree(directory)


def test_the_core_imports_no_extra():
    extras = """asyncpg django jinja2 opentelemetry prometheus_client pydantic rattler sqlalchemy
        starlette watchfiles"""
    core = "cli", "testing", "supervisor.child_main", "supervisor.supervisor"
    script = f"import sys, {', '.join(f'queuety_pg.{name}' for name in core)}; print(*sys.modules)"
    loaded = run(sys.executable, "-c", script, capture_output=True, text=True).stdout.split()
    assert "queuety_pg.worker.loop" in loaded
    assert not set(loaded) & set(extras.split())
