"""Correcting a job's payload."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import QueuetyError

SET = "SELECT queuety_set_payload(%s, %s)"
ONE_OR_MANY = pytest.mark.parametrize("in_a_list", [False, True])


def edit(connection, job_id, payload):
    return connection.execute(SET, [job_id, Jsonb(payload)]).fetchone()[0]


def dispatch_unique(app, payload, in_a_list=False):
    if in_a_list:
        return app.batch([{"handler": "h", "payload": p, "unique": True} for p in (payload, "x")])[
            0
        ]
    return app.dispatch("h", payload, unique=True)


def test_a_pending_job_runs_with_the_new_payload(app, db, worker):
    job_id = app.dispatch("h", "old")
    assert edit(db.connection, job_id, {"cents": 125}) is True
    assert db.value("SELECT payload_bytes FROM queuety.job") == len('{"cents": 125}')
    worker.claim()
    assert {"cents": 125} in worker.reply["jobs"][0]
    assert edit(db.connection, job_id, "late") is False
    worker.complete(job_id)
    assert edit(db.connection, job_id, "later") is False
    assert db.job(job_id).payload == {"cents": 125}


def test_a_buried_job_stays_buried_and_keeps_its_steps(app, db, worker, do):
    job_id = app.dispatch("h", "old")
    worker.claim()
    worker.step(job_id, "charge", 7)
    worker.report(job_id, "buried", error={"type": "ValueError", "message": "boom"})
    assert edit(db.connection, job_id, "new") is True
    assert db.job(job_id).status == "buried"
    do("retry", job_id)
    assert (worker.claim(), db.job(job_id).payload) == ([job_id], "new")
    assert db.rows("SELECT name, result FROM queuety_steps") == [("charge", 7)]


@pytest.mark.parametrize(
    "payload, problem", [("NULL", "got NULL"), ("to_jsonb(repeat('x', 9000000))", "at most 8 MiB")]
)
def test_a_payload_that_could_not_be_dispatched_is_refused(app, db, payload, problem):
    job_id = app.dispatch("h")
    with pytest.raises(psycopg.Error, match=problem):
        db.execute(f"SELECT queuety_set_payload({job_id}, {payload})")


@ONE_OR_MANY
def test_a_key_made_from_the_payload_follows_it(app, db, in_a_list):
    job_id = dispatch_unique(app, "old")
    edit(db.connection, job_id, "new")
    assert dispatch_unique(app, "new", in_a_list) == job_id
    assert dispatch_unique(app, "old", in_a_list) != job_id


def test_a_key_that_was_given_stays(app, db):
    job_id = app.dispatch("h", "old", unique_key="k")
    edit(db.connection, job_id, "new")
    assert app.dispatch("h", "other", unique_key="k") == job_id


def test_a_twin_with_the_new_payload_refuses_the_edit(app, db):
    job_id, twin = dispatch_unique(app, "old"), dispatch_unique(app, "new")
    with pytest.raises(psycopg.Error, match=f"job {twin} has the new one") as refusal:
        edit(db.connection, job_id, "new")
    assert refusal.value.sqlstate == "QP004"
    assert (db.job(job_id).payload, dispatch_unique(app, "old")) == ("old", job_id)


def test_a_buried_job_meets_its_new_twin_when_it_is_retried(app, db, bury):
    job_id = bury(dispatch_unique(app, "old"))
    twin = dispatch_unique(app, "new")
    edit(db.connection, job_id, "new")
    with pytest.raises(QueuetyError, match=f"its twin, job {twin}"):
        app.retry(job_id)


def test_one_transaction_can_edit_a_job_back_and_forth(app, db, user):
    job_id = dispatch_unique(app, "a")
    for payload in "bab":
        edit(user, job_id, payload)
    user.commit()
    assert dispatch_unique(app, "b") == job_id
    assert dispatch_unique(app, "a") != job_id


@ONE_OR_MANY
def test_a_dispatch_that_waits_for_the_edit_is_not_lost(app, db, user, in_a_list):
    job_id = dispatch_unique(app, "old")
    user.execute("SELECT FROM queuety.job FOR UPDATE")
    with ThreadPoolExecutor() as threads:
        dispatching = threads.submit(dispatch_unique, app, "old", in_a_list)
        db.wait_until_blocked()
        edit(user, job_id, "new")
        user.commit()
        assert db.job(dispatching.result()).payload == "old"


@ONE_OR_MANY
@pytest.mark.parametrize("is_running", [False, True])
def test_an_old_key_that_was_locked_is_taken_over(app, db, worker, user, in_a_list, is_running):
    job_id = dispatch_unique(app, "old")
    user.execute("SELECT FROM queuety.unique_job FOR UPDATE")
    edit(db.connection, job_id, "new")
    user.commit()
    worker.claim(int(is_running))
    assert db.job(dispatch_unique(app, "old", in_a_list)).payload == "old"


def test_it_outweighs_a_replacement_in_the_same_transaction(app, db, user):
    for payload in (1, 2, 3):
        job_id = app.dispatch("h", payload, unique_key="k", replace=True, conn=user)
    edit(user, job_id, 4)
    user.commit()
    assert (db.job(job_id).payload, db.value("SELECT old_payload FROM queuety.action")) == (4, 3)


def test_an_edit_that_waits_for_its_new_key_holds_nothing(app, db, user):
    job_id = dispatch_unique(app, "old")
    app.dispatch("h", "new", unique=True, conn=user)
    with ThreadPoolExecutor() as threads:
        editing = threads.submit(app.set_payload, job_id, "new")
        db.wait_until_blocked()
        assert app.dispatch("h", "old", unique=True, conn=user) == job_id
        user.rollback()
        assert editing.result() is True
    assert dispatch_unique(app, "new") == job_id


def test_the_callers_lock_timeout_holds(app, impatient_db, user):
    job_id = dispatch_unique(app, "old")
    for held in ("old", "new"):
        app.dispatch("h", held, unique=True, conn=user)
        with pytest.raises(psycopg.errors.LockNotAvailable):
            edit(impatient_db.connection, job_id, "new")
        user.rollback()
