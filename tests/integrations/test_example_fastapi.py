from tests.support.database import Database
from tests.support.examples import database_url, running, serving
from tests.support.processes import ROOT, run_command
from tests.support.waiting import PATIENCE, until

FOLDER = ROOT / "examples/fastapi_service"


def test_only_committed_users_are_welcomed(empty_dsn, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", database_url(empty_dsn))
    run_command("migrate", "--app", "jobs:queue", cwd=FOLDER)
    with (
        running(FOLDER, "-m", "queuety_pg", "work", "--app", "jobs:queue") as worker,
        serving(FOLDER, "-m", "uvicorn", "main:api", "--port", "{port}") as client,
    ):
        [created] = client.post("/users", json={"emails": ["a@example.com"]}).json()
        refused = client.post("/users", json={"emails": ["b@example.com", "a@example.com"]})
        assert refused.status_code == 409

        done = {"status": "completed", "result": "a@example.com"}
        until(lambda: client.get(f"/jobs/{created['job_id']}").json() == done)
        assert client.get("/jobs/987654").status_code == 404
        worker.terminate()
        assert worker.wait(PATIENCE) == 0

    db = Database(empty_dsn)
    with db.connection:
        assert db.rows("SELECT email, is_welcomed FROM users") == [("a@example.com", True)]
        assert db.rows("SELECT id FROM queuety_jobs") == [(created["job_id"],)]
