"""`queuety-pg work` in a container, under `nohup`, and in an ordinary project's folder."""

import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.integrations.test_monitoring import sample
from tests.support.processes import COMMAND, ROOT
from tests.support.waiting import PATIENCE, until


def after(set_up):
    """The command, in a process that has first run this code."""
    script = f"import ctypes, os, sys; {set_up}; from queuety_pg.cli import main; main()"
    return [sys.executable, "-c", script]


def unshare(*flags):
    command = ["unshare", "--user", "--map-root-user", *flags]
    if subprocess.run(["env", *command, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow new namespaces")
    return command


def zombies(process):
    try:
        return [child for child in process.children() if child.status() == psutil.STATUS_ZOMBIE]
    except psutil.NoSuchProcess:
        return ["one that has just been reaped"]


def test_output_shows_at_once_and_atexit_hooks_run(app, db, start_worker, journal):
    jobs = app.batch([("print", "hello from a job"), "leave_threads"])
    worker = start_worker("deployed", launcher=["nohup", *COMMAND], PYTHONUNBUFFERED="")
    worker.wait_for_log("hello from a job")
    db.wait_for(jobs[1])

    worker.signal_all(signal.SIGHUP)
    db.wait_for(app.dispatch("print", "still here"))
    assert "stopping" not in worker.log

    worker.stop()
    [pid] = {entry.pid for entry in journal.entries("ran")}
    assert len(journal.entries("atexit", pid=pid)) == 1


def test_neither_a_hook_nor_a_full_pipe_keeps_a_process_from_exiting(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    script = """if True:
        import atexit, os, time
        from queuety_pg.supervisor.child_exit import exit_process
        atexit.register(time.sleep, 600)
        _, pipe = os.pipe()
        os.set_blocking(pipe, False)
        os.write(pipe, bytes(2**21))
        os.set_blocking(pipe, True)
        os.dup2(pipe, 1)
        print("unfinished", end="")
        exit_process(7, hook_timeout=0.1)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert done.returncode == 7 and b"atexit hooks did not finish" in done.stderr


def test_it_needs_no_folder_to_write_to(app, db, start_worker, tmp_path):
    # Each of the worker's processes takes a file for its temporary folder, so it can make nothing.
    (tmp_path / "sitecustomize.py").write_text("import tempfile; tempfile.tempdir = __file__")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    app.batch(["count", "count", ("print", "")])
    flags = ["--metrics-port", port, "--max-jobs", 1]
    worker = start_worker("deployed", *flags, launcher=COMMAND, PYTHONPATH=tmp_path)
    db.wait_until_drained()
    assert sample(port, "queuety_attempts_total", outcome="completed") == 3
    assert sample(port, "queuety_attempt_seconds_bucket", le="+Inf") == 3
    assert sample(port, "parcels_total") == 10
    worker.stop()


def test_a_supervisor_that_adopts_orphans_reaps_them(app, db, start_worker):
    helpers = app.batch(["leave_helpers"] * 10)
    worker = start_worker("deployed", launcher=after("ctypes.CDLL(None).prctl(36, 1)"))
    assert [db.wait_for(job_id).result for job_id in helpers] == [3] * 10
    until(lambda: not zombies(psutil.Process(worker.pid)))
    app.dispatch("crash", 42)
    worker.wait_for_log("exited with status 42")


@pytest.mark.parametrize("is_starting", [True, False])
def test_as_pid_1(app, db, start_worker, journal, is_starting):
    launcher = [*unshare("--pid", "--fork", "--mount-proc"), *COMMAND]
    worker = start_worker("deployed", launcher=launcher, SLOW_IMPORT=is_starting or "")
    if is_starting:
        journal.wait_for("importing")
    else:
        assert db.wait_for(app.dispatch("leave_helpers")).result == 3
    [first] = worker.children()
    until(lambda: not zombies(first))
    first.terminate()
    assert worker.wait() == 0


PROJECT = """
import colorsys
from queuety_pg import Queuety

app = Queuety()

@app.handler("look")
def look(payload):
    import mailbox, statistics  # these import calendar, email, fractions and random in turn
    return colorsys.OWNER
"""


def test_a_projects_modules_do_not_replace_the_standard_librarys(app, db, flush, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    unused = sys.stdlib_module_names - {"sched", "colorsys", "mailbox", "statistics"}
    for name in [*unused, "psutil"]:
        (project / f"{name}.py").write_text("raise RuntimeError('an unused module was imported')")
    (project / "colorsys.py").write_text("OWNER = 'the project'")
    (project / "sched.py").write_text(PROJECT)

    job_id = app.dispatch("look")
    launcher = [sys.executable, "-P", "-m", "queuety_pg"]  # as the installed command runs
    flush("sched:app", cwd=project, launcher=launcher, PYTHONPATH=ROOT)
    assert db.job(job_id).result == "the project"

    # With a plain -m, Python itself imports a few modules from the folder before we start.
    for name in unused - {"queue", "email", "json", "logging", "random", "socket"}:
        (project / f"{name}.py").unlink()
    job_id = app.dispatch("look")
    flush("sched:app", cwd=project, launcher=COMMAND, PYTHONPATH=ROOT)
    assert db.job(job_id).result == "the project"
