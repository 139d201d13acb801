"""retry_on, Retry, and what a job knows of its own past."""

from datetime import datetime, timedelta

from tests.support.database import SqlWorker

HANDLERS = ("picky task", "picky async task", "picky handler", "picky class")
ATTEMPTS = {
    **dict.fromkeys(("listed", "listed group", "retry", "claim", "database"), 3),
    **dict.fromkeys(("other", "mixed group", "exit"), 1),
}


def attempts_until_buried(app, ids):
    jobs = {key: app.get(id) for key, id in ids.items()}
    assert {job.status for job in jobs.values()} == {"buried"}
    return {key: job.attempts for key, job in jobs.items()}


def test_an_exception_that_is_not_listed_buries_at_once(app, flush):
    ids = {(h, error): app.dispatch(h, {"error": error}) for h in HANDLERS for error in ATTEMPTS}
    worker = flush("tasks")
    assert attempts_until_buried(app, ids) == {key: ATTEMPTS[key[1]] for key in ids}
    assert f"job {ids['picky task', 'other']} (picky task) failed attempt 1 of 3, and is b" in (
        worker.log
    )


def test_only_the_handlers_own_exceptions_count(app, flush):
    ids = {how: app.dispatch("meddled", {"how": how}) for how in ("fails itself", "forgives", "")}
    ids |= {name: app.dispatch(name, {"wrong": 1}) for name in ("picky task", "picky class")}
    ids["timeout"] = app.dispatch("slow")
    flush("tasks")
    assert attempts_until_buried(app, ids) == dict.fromkeys(ids, 3) | {"": 1}


def test_retry_replaces_the_backoff_and_records_its_cause(app, db, flush):
    chosen, usual = (app.dispatch("later", {"delay": delay}) for delay in (1000, None))
    flush("tasks")

    def wait_of(id):
        failed_at = db.value("SELECT failed_at FROM queuety.failure WHERE job_id = %s", id)
        return (app.get(id).available_at - failed_at) // timedelta(seconds=1)

    assert wait_of(chosen) == 1000 and 5 <= wait_of(usual) <= 10
    assert app.get(chosen).last_error == "Retry: ConnectionRefusedError: port 25"
    traceback = db.value("SELECT queuety.last_failure(%s)", chosen)["traceback"]
    assert 'raise ConnectionRefusedError("port 25")' in traceback

    db.make_due()
    flush("tasks")
    assert (app.get(chosen).status, app.get(chosen).attempts) == ("buried", 2)


def test_an_attempt_that_overran_cannot_choose_its_delay(app, db):
    id = app.dispatch("h", backoff=[5000])
    worker = SqlWorker(db, ["h"])
    worker.claim()
    report = {"id": id, "claim": worker.claims[id], "error": {"type": "JobTimeout"}}
    worker.exchange(reports=[{**report, "outcome": "overdue"}])
    worker.exchange(reports=[{**report, "outcome": "failed", "delay": 0}])
    job = app.get(id)
    assert job.status == "pending" and job.available_at - job.created_at > timedelta(seconds=4999)


def test_a_job_knows_when_it_was_dispatched_and_how_often_it_has_snoozed(app, db, flush, command):
    ids = [app.dispatch("poll", priority=n % 4) for n in range(8)]
    flush("tasks", PGTZ="Asia/Kathmandu")
    for job in map(app.get, ids):
        created_at, *counts = job.result
        assert (datetime.fromisoformat(created_at), counts) == (job.created_at, [3, 1])
    assert "snoozes   3\n" in command("inspect", ids[0])
