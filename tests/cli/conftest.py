import pytest

from tests.support.database import SqlWorker


@pytest.fixture
def bury(app, db):
    """Dispatches a job that fails its only attempt, and returns its id."""

    def bury(handler="h", payload=None, message="boom", **options):
        id = app.dispatch(handler, payload, max_attempts=1, priority=3, **options)
        worker = SqlWorker(db, [handler], [options.get("queue", "default")])
        assert worker.claim() == [id]
        worker.fail(id, message)
        return id

    return bury
