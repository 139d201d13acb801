import json
import re

import pytest

from tests.support.database import Database
from tests.support.django import manage
from tests.support.processes import ROOT
from tests.support.waiting import SHORT_LIMIT, until

APP = "queuety_pg.contrib.django.standalone:app"


@pytest.fixture(autouse=True)
def _site(dsn, journal, monkeypatch):
    monkeypatch.delenv("QUEUETY_DSN")
    monkeypatch.setenv("SITE_DSN", dsn)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.apps.django_site.settings")


def test_the_cases_for_djangos_own_runner():
    output = manage("test", "--noinput", "tests.apps.django_site.cases")
    count = (ROOT / "tests/apps/django_site/cases.py").read_text().count("def test_")
    assert re.search(rf"Ran {count} tests .*\n\nOK\n", output), output


def test_migrate_installs_the_schema_and_later_upgrades_it(empty_dsn, monkeypatch):
    monkeypatch.setenv("SITE_DSN", empty_dsn)
    assert "queuety_pg.0001_initial... OK" in manage("migrate")
    db = Database(empty_dsn)
    with db.connection:
        db.execute("DROP FUNCTION queuety_dispatch")
        db.execute("UPDATE queuety.installation SET checksum = 'of an earlier release'")
        assert "No migrations to apply" in manage("migrate")
        assert db.job(db.value("SELECT queuety_dispatch('any')")).status == "pending"


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('{"database": "jobs"}', "'jobs', which is not in DATABASES"),
        ('{"dsn": "dbname=other"}', "QUEUETY takes no dsn"),
        ('{"shutdown_grase": 1}', "did you mean 'shutdown_grace'"),
    ],
)
def test_the_system_check_names_a_wrong_setting(setting, complaint, monkeypatch):
    monkeypatch.setenv("SITE_QUEUETY", setting)
    assert complaint in manage("check", status=1)


def test_a_broken_connection_does_not_reach_the_next_job(app, db, journal):
    broken, rolled_back, *queries = app.batch(
        ["break_connection", "dispatch_and_fail", "query", "query"]
    )
    manage("queuety", "flush", "--concurrency", "1")
    assert db.job(broken).status == db.job(rolled_back).status == "buried"
    assert [db.job(id).attempts for id in queries] == [1, 1]
    assert len({db.wait_for(id).result for id in queries}) == 2  # CONN_MAX_AGE is 0
    assert db.count("pending") == 0
    assert len(journal.entries("hook")) == 1


def test_async_jobs_have_a_connection_each_and_close_it(app, db, journal, start_worker):
    start_worker(APP, "--queue", "*")
    app.batch(["meet", "meet"])
    pids = {entry.backend for entry in journal.wait_for("met", 2)}
    assert len(pids) == 2
    task = app.dispatch("tests.apps.django_site.tasks.which_backend")
    assert db.wait_for(task).queue == "mail"
    pids.add(db.job(task).result)
    until(lambda: not db.rows("SELECT FROM pg_stat_activity WHERE pid = ANY (%s)", list(pids)))


def test_task_finished_tells_of_each_ending_once(app, db, journal, start_worker):
    def enqueue(name, *args, **options):
        path = f"tests.apps.django_site.tasks.{name}"
        return app.dispatch(path, {"args": list(args)}, **{"max_attempts": 1, **options})

    endings = {
        enqueue("end_by", "crash"): ("FAILED", ["WorkerLost"]),
        enqueue("end_by", "timeout", timeout=SHORT_LIMIT): ("FAILED", ["JobTimeout"]),
        enqueue("wait_for_ever", timeout=SHORT_LIMIT): ("FAILED", ["JobTimeout"]),
        enqueue("end_by", "exit"): ("FAILED", ["SystemExit"]),
        enqueue("end_by", "returning"): ("SUCCESSFUL", []),
        enqueue("sell", max_attempts=2, backoff=[0]): ("FAILED", ["OutOfStock"] * 2),
    }
    path = "tests.apps.django_site.tasks.sell"
    made_up = {"job_id": 1, "handler": path, "payload": {}, "error": "WorkerLost: not really"}
    db.value("SELECT queuety_dispatch(%s, %s)", f"failed:{path}", json.dumps(made_up))
    worker = start_worker(APP, "--concurrency", 1)
    db.wait_until_drained()
    told = [(entry.id, (entry.status, entry.errors)) for entry in journal.entries("finished")]
    assert sorted(told) == sorted(endings.items())

    *_, sold = endings
    app.retry(sold)
    db.wait_until_drained()
    assert [len(entry.errors) for entry in journal.entries("finished", id=sold)] == [2, 3]
    worker.stop()


def test_the_management_command_passes_on_a_failure():
    assert "No such option" in manage("queuety", "work", "--nonsense", status=2)
