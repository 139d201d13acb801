import pytest

from tests.support.steps import StepWorker


@pytest.fixture
def worker(impatient_db):
    return StepWorker(impatient_db, ["h"])


@pytest.fixture
def bury(worker):
    """Runs a job that is the only one ready, and buries it."""

    def bury(job_id):
        assert worker.claim(100) == [job_id]
        worker.report(job_id, "buried", error={"type": "ValueError", "message": "boom"})
        return job_id

    return bury


@pytest.fixture
def do(db):
    """Calls a public function with a job's id."""
    return lambda action, job_id: db.value(f"SELECT queuety_{action}(%s)", job_id)
