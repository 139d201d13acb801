import pytest

from tests.support.steps import StepWorker


@pytest.fixture
def worker(db):
    return StepWorker(db)


@pytest.fixture
def job(app, worker):
    id = app.dispatch("h")
    assert worker.claim() == [id]
    return id
