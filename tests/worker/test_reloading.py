"""`work --reload`, in a project that the tests edit."""

import os
import re
import signal
import sys
from contextlib import ExitStack

import psutil
import pytest

from queuety_pg.supervisor.source_files import SourceFiles
from tests.support.processes import COMMAND, ROOT, WorkerProcess, is_gone
from tests.support.terminal import CTRL_C, Terminal
from tests.support.waiting import until

TASKS = """
import atexit, time
from queuety_pg import Queuety
from tests.support.journal import note, pass_gate
import words

atexit.register(lambda: time.sleep(0.2) or note("exit"))
app = Queuety()
app.register("say", lambda payload: words.WORD)

@app.handler("wait")
def wait(payload):
    note("started", word=words.WORD)
    try:
        pass_gate("wait")
    finally:
        note("ended", word=words.WORD)

@app.handler("pause")
def pause(payload):
    if words.WORD == "one":
        breakpoint()
    return words.WORD
"""
RELOAD = ("work", "--app", "tasks:app", "--reload")
ENDED = "the worker has ended"


@pytest.fixture
def project(tmp_path, dsn, journal, monkeypatch):
    """The journal and the worker's log are written there too."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "")
    (tmp_path / "tasks.py").write_text(TASKS)
    (tmp_path / "words.py").write_text("WORD = 'one'")
    return tmp_path


@pytest.fixture
def start(project):
    def start(*arguments, launcher=COMMAND, **environment):
        worker = WorkerProcess(arguments, project / "log", project, launcher, **environment)
        stack.callback(lambda: print(worker.log))
        stack.callback(worker.kill)
        return worker

    with ExitStack() as stack:
        yield start


def wait_for_start(worker, number):
    until(lambda: worker.log.count("serving queue") >= number)


def descendants(pid):
    return [process.pid for process in psutil.Process(pid).children(recursive=True)]


def test_it_follows_edits_and_outlives_mistakes(project, start, app):
    words = project / "words.py"
    words.write_text("WORD = (")
    worker = start(*RELOAD)
    worker.wait_for_log(ENDED)
    assert "SyntaxError" in worker.log
    assert re.findall(r'File ".*?([^/"]*)"', worker.log) == ["tasks.py", "words.py"]

    words.write_text("WORD = 'one'")
    assert app.wait(app.dispatch("say"), 40) == "one"

    # As an editor saves by rename. With the same size and time, the .pyc would pass for current.
    draft, before = project / "words.py~", words.stat()
    draft.write_text("WORD = 'two'")
    os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
    draft.replace(words)
    wait_for_start(worker, 2)
    assert app.wait(app.dispatch("say"), 40) == "two"

    (project / "tasks.py").write_text(TASKS + "import billing.jobs")
    until(lambda: worker.log.count(ENDED) == 2)
    assert "No module named 'billing'" in worker.log

    (project / ".unpacked").mkdir()
    (project / ".unpacked/jobs.py").write_text(
        "from tasks import app\n"
        "app.register('bill', lambda payload: 'billed', max_attempts=9)\n"
        "app.schedule('nightly', 'bill', cron='0 3 * * *')"
    )
    (project / ".unpacked").rename(project / "billing")
    wait_for_start(worker, 3)
    job_id = app.dispatch("bill")
    assert (app.wait(job_id, 40), app.get(job_id).max_attempts) == ("billed", 9)
    assert [schedule.name for schedule in app.schedules()] == ["nightly"]

    processes = descendants(worker.pid)
    worker.stop()
    assert all(map(is_gone, processes))
    assert worker.log.count("reloading: ") == 4  # and never for the log or the bytecode


def test_a_running_job_is_handed_to_the_new_code(project, start, app, db, journal):
    job_id = app.dispatch("wait", max_attempts=1)
    worker = start(*RELOAD, QUEUETY_SHUTDOWN_GRACE=600)
    journal.wait_for("started")
    (project / "words.py").write_text("WORD = 'two'")
    [again] = journal.wait_for("started", word="two")
    [ended] = journal.entries("ended")
    assert ended.at < again.at
    assert len({entry.pid for entry in journal.entries("exit")} - {ended.pid}) == 1  # supervisor

    # Ctrl-C reaches every process, and still counts once: the job gets to finish.
    worker.signal_all(signal.SIGINT)
    worker.wait_for_log("running jobs have 600 s")
    db.value("SELECT pg_sleep(0.3)")  # in which the reloader repeats its signal
    journal.open_gate("wait")
    assert worker.wait() == 0
    assert (db.job(job_id).status, db.job(job_id).attempts) == ("completed", 1)


@pytest.mark.parametrize("signals", [[signal.SIGKILL], [signal.SIGTERM, signal.SIGINT]])
def test_a_sudden_end_leaves_no_process_and_no_claim(start, app, db, journal, signals):
    job_id = app.dispatch("wait")
    worker = start(*RELOAD, "--shutdown-grace", 600, "--stale-timeout", 600)
    journal.wait_for("started")
    processes = [worker.pid, *descendants(worker.pid)]
    for number in signals:
        worker.signal(number)
    until(lambda: all(map(is_gone, processes)))
    assert (db.job(job_id).status, db.job(job_id).attempts) == ("pending", 0)


def test_saving_a_fix_at_the_prompt_runs_the_job_again(project, app):
    job_id = app.dispatch("pause", max_attempts=1)
    with Terminal(*RELOAD, "--debug", cwd=project) as terminal:
        terminal.answer("p words.WORD * 2")
        terminal.expect("'oneone'")
        (project / "words.py").write_text("WORD = 'two'")
        assert app.wait(job_id, 40) == "two"
        assert terminal.has_original_modes
        terminal.type(CTRL_C)
        assert terminal.wait() == 0


def test_it_works_through_manage_py(project, start, app, dsn):
    (project / "manage.py").write_text(
        "import os, django.core.management\n"
        "os.environ['DJANGO_SETTINGS_MODULE'] = 'site_settings'\n"
        "django.core.management.execute_from_command_line()"
    )
    (project / "site_settings.py").write_text(
        "from tests.apps.django_site.settings import *\n"
        "INSTALLED_APPS = ['queuety_pg.contrib.django', 'shop']\n"
        "ROOT_URLCONF = 'shop.urls'"
    )
    (shop := project / "shop").mkdir()
    (shop / "urls.py").write_text("import shop.tasks\nurlpatterns = []")
    (shop / "tasks.py").write_text("def (")
    worker = start(
        "queuety", "work", "--reload", launcher=[sys.executable, "manage.py"], SITE_DSN=dsn
    )
    worker.wait_for_log(ENDED)
    (shop / "tasks.py").write_text(
        "from queuety_pg.contrib.django import app\napp.register('say', lambda payload: 'mended')"
    )
    assert app.wait(app.dispatch("say"), 40) == "mended"
    worker.stop()


def test_only_the_projects_python_files_count(tmp_path, monkeypatch):
    base = tmp_path.resolve() / ".hidden"
    project, library, other = folders = [base / name for name in ("project", "library", "other")]
    for folder in [*folders, packages := base / "env/site-packages", project / "src"]:
        folder.mkdir(parents=True)
    monkeypatch.chdir(project)
    monkeypatch.setattr(sys, "path", [*map(str, [library, packages, project / "src"]), "no.zip"])
    sources = SourceFiles([other])
    assert sources.roots == sorted(folders)

    counted = {project / "tasks.py", project / "src/shop/new.py", library / "a.py", other / "b.py"}
    ignored = [".venv/bin/a.py", "env/lib/site-packages/a.py", ".git/a.py", "node_modules/a.py"]
    ignored += ["__pycache__/tasks.pyc", ".#tasks.py", "tasks.py~", "worker.log", "out/data.json"]
    changed = [*counted, *(project / name for name in ignored)]
    assert sources.among(map(str, changed)) == counted
