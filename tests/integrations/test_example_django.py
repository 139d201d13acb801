from functools import partial

import pytest

from tests.support import django
from tests.support.database import Database
from tests.support.examples import database_url, running, serving
from tests.support.processes import ROOT
from tests.support.waiting import PATIENCE, until

FOLDER = ROOT / "examples/django_project"
manage = partial(django.manage, module="manage", cwd=FOLDER)


@pytest.fixture(autouse=True)
def _database(empty_dsn, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database_url(empty_dsn))


def test_only_committed_orders_are_confirmed(empty_dsn):
    manage("migrate")
    with (
        running(FOLDER, "manage.py", "queuety", "work") as worker,
        serving(FOLDER, "manage.py", "runserver", "--noreload", "{port}") as client,
    ):
        declined = client.post("/orders", data={"email": "b@example.com", "card": "declined"})
        assert declined.status_code == 402
        result_id = client.post("/orders", data={"email": "a@example.com"}).json()["confirmation"]

        done = {"status": "SUCCESSFUL", "sent_to": "a@example.com"}
        until(lambda: client.get(f"/confirmations/{result_id}").json() == done)
        assert client.get("/confirmations/987654").status_code == 404
        worker.terminate()
        assert worker.wait(PATIENCE) == 0

    db = Database(empty_dsn)
    with db.connection:
        assert db.rows("SELECT email, is_confirmed FROM shop_order") == [("a@example.com", True)]
        assert db.rows("SELECT id FROM queuety_jobs") == [(int(result_id),)]


def test_the_projects_own_tests_pass():
    assert "No changes detected" in manage("makemigrations", "--check")
    assert "Ran 2 tests" in manage("test", "--noinput")
