"""Ending a job without running it."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.runs import Family, items, statuses
from tests.support.waiting import until

EITHER = pytest.mark.parametrize(
    "action, status", [("skip", "completed"), ("discard", "cancelled")]
)
BURIED_OR_NOT = pytest.mark.parametrize("is_buried", [False, True])


@BURIED_OR_NOT
def test_a_skipped_job_lets_its_children_go_on(app, db, worker, do, bury, is_buried):
    parent = app.dispatch("h")
    child = app.dispatch("h", after=parent)
    if is_buried:
        bury(parent)
    assert do("skip", parent) is True
    assert (db.job(parent).status, db.job(parent).attempts) == ("completed", int(is_buried))
    assert worker.claim(10) == [child]
    [entry] = db.value("SELECT queuety_parent_results(%s)", child)["results"]
    assert (entry["status"], entry["value"], entry["loss"]) == ("completed", None, None)


@BURIED_OR_NOT
def test_a_discarded_job_takes_its_descendants_along(app, db, do, bury, is_buried):
    parent = app.dispatch("h", catch="hook")
    child = app.dispatch("h", after=parent)
    grandchild = app.dispatch("h", after=child)
    if is_buried:
        bury(parent)
    assert do("discard", parent) is True
    assert statuses(db, [parent, child, grandchild]) == ["cancelled"] * 3
    assert db.value("SELECT count(*) FROM queuety_jobs WHERE handler = 'hook'") == int(is_buried)


@EITHER
def test_a_child_that_commits_afterwards_is_settled(
    app, db, worker, do, bury, user, action, status
):
    parent = bury(app.dispatch("h"))
    child = app.dispatch("h", after=parent, conn=user)
    do(action, parent)
    user.commit()
    assert worker.claim() == ([child] if action == "skip" else [])
    assert db.job(child).status == ("processing" if action == "skip" else status)


@EITHER
def test_a_child_that_commits_during_the_action_is_settled(
    app, db, worker, bury, user, action, status
):
    parent = bury(app.dispatch("h"))
    user.execute(f"SELECT queuety_{action}(%s)", [parent])
    child = app.dispatch("h", after=parent)
    assert worker.claim() == []
    user.commit()
    until(lambda: worker.claim() or db.job(child).status != "pending")
    assert db.job(child).status == ("processing" if action == "skip" else status)


@EITHER
@BURIED_OR_NOT
def test_its_line_goes_on(app, db, worker, do, bury, action, status, is_buried):
    first, second = (app.dispatch("h", order_key="k") for _ in range(2))
    if is_buried:
        bury(first)
        assert worker.claim() == []
    assert do(action, first) is True
    assert (db.job(first).status, worker.claim(10)) == (status, [second])
    assert db.rows("SELECT FROM queuety.held_line") == []


@pytest.mark.parametrize(
    "action, counts, callbacks",
    [("skip", (2, 0, 0), ["finally", "then"]), ("discard", (1, 0, 1), ["finally"])],
)
def test_its_batch_counts_it_once(app, db, worker, do, bury, action, counts, callbacks):
    batch_id = app.create_batch(["h"] * 2).then("then").finally_("finally").dispatch()
    worker.complete(*worker.claim())
    do(action, bury(2))
    batch = app.get_batch(batch_id)
    assert (batch.completed, batch.buried, batch.cancelled) == counts
    assert batch.finished_at is not None
    query = "SELECT handler FROM queuety_jobs WHERE handler <> 'h' ORDER BY id"
    assert [row.handler for row in db.rows(query)] == callbacks


@EITHER
def test_it_frees_its_unique_key(app, do, action, status):
    job_id = app.dispatch("h", unique=True)
    do(action, job_id)
    assert app.dispatch("h", unique=True) != job_id


@EITHER
def test_a_running_or_finished_job_is_left_alone_and_unlocked(
    app, db, worker, user, action, status
):
    running, finished = app.dispatch("h"), app.dispatch("h")
    worker.claim(2)
    worker.complete(finished)
    query = f"SELECT bool_or(queuety_{action}(id)) FROM unnest(%s) id"
    assert user.execute(query, [[running, finished, 999]]).fetchone() == (False,)
    assert worker.try_to_complete(running)["deferred"] == []
    assert db.rows("SELECT FROM queuety.action") == []


@EITHER
def test_it_follows_a_job_that_is_retried_meanwhile(app, db, do, bury, user, action, status):
    job_id = bury(app.dispatch("h"))
    user.execute("SELECT queuety_retry(%s)", [job_id])
    with ThreadPoolExecutor() as threads:
        acting = threads.submit(act_alone, db.dsn, action, job_id)
        db.wait_until_blocked()
        user.commit()
        assert acting.result() is True
    assert db.job(job_id).status == status


def act_alone(dsn, action, job_id):
    with psycopg.connect(dsn) as connection:
        return connection.execute(f"SELECT queuety_{action}(%s)", [job_id]).fetchone()[0]


def test_a_job_that_waits_for_a_parent_cannot_be_skipped(app, db, do, bury):
    parent = app.dispatch("h")
    child = app.dispatch("h", after=parent)
    for end_parent in (bury, lambda id: do("skip", id)):
        with pytest.raises(psycopg.Error, match="job 2 cannot be skipped: it waits for a parent"):
            do("skip", child)
        end_parent(parent)
    assert do("skip", child) is True


def test_a_parent_that_has_completed_unnoticed_is_no_obstacle(app, do):
    parent = app.dispatch("h")
    child = app.dispatch("h", after=parent)
    assert [do("skip", parent), do("skip", child)] == [True, True]


def test_a_job_that_waits_for_a_signal_can_be_skipped(app, db, worker, do):
    job_id = app.dispatch("h")
    worker.claim()
    worker.wait_for_signal(job_id)
    assert (do("skip", job_id), db.job(job_id).status) == (True, "completed")


def test_skipping_children_lets_their_parent_go_on(db, do):
    family = Family(db)
    parent = family.start()
    buried, pending = family.wait_on(parent, items(2))
    family.children.claim(1)
    family.bury(buried)
    with pytest.raises(psycopg.Error, match="it waits for a child"):
        do("skip", parent)
    assert [do("skip", buried), do("skip", pending)] == [True, True]
    family.resume(parent)
    assert family.ask(parent)["state"] == "finished"
    assert family.values(parent) == [[None, None]]


def test_discarding_a_child_wakes_its_parent(db, do):
    family = Family(db)
    parent = family.start()
    [child] = family.wait_on(parent, items(1))
    assert not family.is_awake(parent)
    do("discard", child)
    assert family.is_awake(parent)


def test_discarding_a_buried_parent_ends_all_of_its_children(db, do):
    family = Family(db)
    parent = family.start()
    family.ask(parent, items(4))
    done, buried, running = family.children.claim(3)
    family.complete({done: 1})
    family.bury(buried)
    family.bury(parent)
    assert do("discard", parent) is True
    family.children.report(running, "failed", error={"type": "Stopped", "message": ""})
    assert statuses(db, range(parent, parent + 5)) == ["cancelled", "completed"] + ["cancelled"] * 3


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_discard_waits_for_a_buried_child_that_is_being_retried(db, user, ending):
    family = Family(db)
    parent = family.start()
    family.ask(parent, items(1))
    [child] = family.children.claim()
    family.bury(child)
    family.bury(parent)
    user.execute("SELECT queuety_retry(%s)", [child])
    with ThreadPoolExecutor() as threads:
        acting = threads.submit(act_alone, db.dsn, "discard", parent)
        db.wait_until_blocked()
        getattr(user, ending)()
        assert acting.result() is True
    assert db.job(child).status == "cancelled"


def test_it_waits_for_no_batch(app, db, impatient_db, worker, bury, user):
    batch_id = app.create_batch(["h", "other"]).finally_("finally").dispatch()
    bury(1)
    user.execute("SELECT queuety_cancel(2)")
    assert impatient_db.value("SELECT queuety_skip(1)") is True
    user.commit()
    until(lambda: worker.claim() or app.get_batch(batch_id).completed)
    batch = app.get_batch(batch_id)
    assert (batch.completed, batch.buried, batch.cancelled, db.job(1).batch_id) == (
        1,
        0,
        1,
        batch_id,
    )
