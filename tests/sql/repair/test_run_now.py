"""Making a job due."""

import pytest

from tests.support.waiting import until


@pytest.mark.parametrize(
    "options", [{}, {"concurrency_group": "g", "concurrency_limit": 1}, {"order_key": "k"}]
)
def test_a_delayed_job_runs_now(app, worker, do, options):
    job_id = app.dispatch("h", delay=3600, **options)
    assert worker.claim() == []
    assert do("run_now", job_id) is True
    assert worker.claim() == [job_id]


def test_a_job_that_backs_off_keeps_its_attempts_and_its_deadline(app, db, worker, do):
    job_id = app.dispatch("h", backoff=[3600], expires_in=7200)
    worker.claim()
    worker.fail(job_id)
    deadline = "SELECT options ->> 'expires_at' FROM queuety.job"
    before = db.value(deadline)
    assert do("run_now", job_id) is True
    assert worker.claim() == [job_id]
    assert (db.job(job_id).attempts, db.value(deadline)) == (2, before)


@pytest.mark.parametrize(
    "shared", [{"order_key": "k"}, {"concurrency_group": "g", "concurrency_limit": 1}, {}]
)
def test_order_limits_and_parents_still_hold(app, worker, do, shared):
    first = app.dispatch("h", **shared)
    second = app.dispatch("h", delay=3600, **(shared or {"after": first}))
    assert worker.claim(10) == [first]
    assert do("run_now", second) is True
    assert worker.claim(10) == []
    worker.complete(first)
    until(lambda: worker.claim(10) == [second])


@pytest.mark.parametrize("timeout", [None, 3600])
def test_a_wait_still_holds(app, db, worker, do, timeout):
    job_id = app.dispatch("h")
    worker.claim()
    worker.wait_for_signal(job_id, seconds=timeout)
    before = db.job(job_id)
    assert do("run_now", job_id) is False
    assert (worker.claim(), db.job(job_id)) == ([], before)


def test_it_leaves_any_other_job_alone(app, db, worker, do, bury):
    buried = bury(app.dispatch("h"))
    running = app.dispatch("h")
    worker.claim()
    due = app.dispatch("h")
    expired = app.dispatch("h", delay=3600, expires_in=1)
    db.execute("""UPDATE queuety.job SET options = queuety.with_deadline(options, now())
        WHERE options ? 'expires_at'""")
    before = db.rows("SELECT * FROM queuety_jobs ORDER BY id")
    assert [do("run_now", id) for id in (buried, running, due, expired, 999)] == [False] * 5
    assert db.rows("SELECT * FROM queuety_jobs ORDER BY id") == before


def test_it_outweighs_a_replacement_in_the_same_transaction(app, db, worker, user):
    for payload in (1, 2, 3):
        job_id = app.dispatch("h", payload, unique_key="k", replace=True, delay=3600, conn=user)
    user.execute("SELECT queuety_run_now(%s)", [job_id])
    user.commit()
    assert (worker.claim(), db.job(job_id).payload) == ([job_id], 3)


def test_a_sleeping_worker_is_woken(app, db, start_worker, do):
    job_id = app.dispatch("noop", "now", delay=3600)
    start_worker("basic", "--poll-interval", 3600)
    db.wait_until_asleep()
    do("run_now", job_id)
    db.wait_for(job_id)
