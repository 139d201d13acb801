"""`current_job().transaction()`: a handler's writes happen exactly once."""

import pytest

pytestmark = pytest.mark.parametrize("handler", ["write", "write_async"])


@pytest.fixture(autouse=True)
def effects(db):
    """The attempts whose writes were committed, and how many jobs they dispatched."""
    db.execute("CREATE TABLE effect (attempt int)")
    return lambda: (
        [row.attempt for row in db.rows("SELECT * FROM effect")],
        db.value("SELECT count(*) FROM queuety_jobs WHERE handler = 'follow_up'"),
    )


@pytest.mark.parametrize(
    ("mishap", "attempt", "result"),
    [
        ({}, 1, "written"),
        ({"inside": "raise"}, 2, "written"),
        ({"inside": "crash"}, 2, "written"),
        ({"after": "raise"}, 1, None),
        ({"after": "crash"}, 1, None),
    ],
    ids=str,
)
def test_the_commit_and_the_completion_are_one(
    app, flush, effects, handler, mishap, attempt, result
):
    job_id = app.dispatch(handler, mishap)
    flush("transactional")
    job = app.get(job_id)
    assert (job.status, job.attempts, job.result) == ("completed", attempt, result)
    assert effects() == ([attempt], 1)


def test_the_commit_fails_if_the_claim_was_lost(app, db, start_worker, journal, effects, handler):
    app.dispatch(handler, {"inside": "wait"})
    worker = start_worker("transactional", "--poll-interval", 600)
    journal.wait_for("waiting")
    db.execute("UPDATE queuety.job SET claim = claim + 1, worker_id = 0")  # as if to another worker
    journal.open_gate("main")
    worker.wait_for_log("ClaimLost")
    assert effects() == ([], 0) and db.count("processing") == 1
