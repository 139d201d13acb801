"""What a retry makes a job with steps forget, and what it keeps."""

import psycopg
import pytest

from tests.support.runs import Family, children_of, items, statuses


@pytest.fixture
def family(impatient_db):
    return Family(impatient_db)


def step_names(db, job_id):
    query = "SELECT name FROM queuety.step WHERE job_id = %s ORDER BY number"
    return [row.name for row in db.rows(query, job_id)]


def fail_uncaught(family, parent):
    family.check_waits()
    assert parent in family.parents.claim(10) + family.claim_children()
    assert family.ask(parent)["error"]["type"] == "JobFailed"
    family.bury(parent, steps=["all"])


def test_a_retry_keeps_results_retries_the_buried_and_dispatches_the_others_anew(db, family):
    parent = family.start()
    done, buried, purged, cancelled = family.wait_on(parent, items(4))
    family.children.claim(2)
    family.complete({done: "kept"})
    family.bury(buried)
    db.execute("SELECT queuety_cancel(%s), queuety_purge('0')", purged)
    db.execute("SELECT queuety_cancel(%s)", cancelled)
    fail_uncaught(family, parent)
    assert db.value("SELECT queuety_purge('0', 'completed')") == 1

    assert db.value("SELECT queuety_retry(%s)", parent)
    assert db.job(buried).status == "pending"
    family.resume(parent)
    assert family.ask(parent) == {"state": "needs_jobs"}
    assert "it had 4 job(s), and now has 3" in family.ask(parent, items(3))["message"]
    assert (
        "to dispatch anew, jobs[0]: priority" in family.ask(parent, items(4, priority=9))["message"]
    )
    assert family.ask(parent, items(4))["state"] == "waiting"
    kept, retried, *anew = family.wait_on(parent, items(4))
    assert (kept, retried) == (done, buried)
    assert [db.job(child).payload for child in anew] == [{"n": 2}, {"n": 3}]
    assert family.claim_children() == [buried, *anew]
    family.complete({buried: 1, anew[0]: 2, anew[1]: 3})
    family.resume(parent)
    assert family.ask(parent)["result"] == ["kept", 1, 2, 3]


@pytest.mark.parametrize("steps", [None, "all ", 7, [1, None, {}, "step", "unknown"]], ids=str)
def test_a_failure_that_was_caught_replays_the_same_after_a_retry(db, family, steps):
    parent = family.start()
    family.store(parent, "step")
    [child] = family.wait_on(parent, items(1))
    family.bury(*family.claim_children())
    family.resume(parent)
    error = family.ask(parent)["error"]
    family.bury(parent, steps=steps)
    assert db.value("SELECT queuety_retry(%s)", parent)
    family.resume(parent)
    assert family.ask(parent)["error"] == error
    assert db.job(child).status == "buried"


@pytest.mark.parametrize("how", ["queuety_retry(1)::int * 3", "queuety_retry_buried()"])
def test_a_retry_goes_down_through_the_generations(db, family, how):
    root = family.start()
    [middle] = family.wait_on(root, items(1, concurrency_group="g", concurrency_limit=1))
    family.claim_children()
    [leaf] = family.wait_on(middle, items(1, order_key="line"))
    family.bury(*family.claim_children())
    fail_uncaught(family, middle)
    fail_uncaught(family, root)

    assert db.value(f"SELECT {how}") == 3
    assert sorted(family.claim_children()) == [middle, leaf]
    family.complete({leaf: "leaf"})
    assert family.ask(middle)["result"] == ["leaf"]
    family.complete({middle: "middle"})
    family.resume(root)
    assert family.ask(root)["result"] == ["middle"]


def test_the_result_of_a_child_that_was_retried_first_is_kept_for_the_parents_retry(db, family):
    parent = family.start()
    [child] = family.wait_on(parent, items(1))
    family.bury(*family.claim_children())
    fail_uncaught(family, parent)
    assert db.value("SELECT queuety_retry(%s)", child)
    family.complete(dict.fromkeys(family.claim_children(), "mended"))
    assert db.value("SELECT queuety_purge('0')") == 0
    assert db.value("SELECT queuety_retry(%s)", parent)
    family.resume(parent)
    assert family.ask(parent)["result"] == ["mended"]


def test_retry_from_step_forgets_what_was_stored_from_then_on(db, family):
    parent = family.start()
    family.ask(parent, items(1), "begun first")
    family.store(parent, "kept")
    family.store(parent, "from")
    family.complete(dict.fromkeys(family.claim_children(), 1))
    assert family.ask(parent, name="begun first")["result"] == [1]
    family.ask(parent, items(2))
    running, pending = children_of(db, parent)
    family.children.claim(1)
    assert not db.value("SELECT queuety_retry_from_step(%s, 'from')", parent)
    family.bury(parent)
    with pytest.raises(psycopg.Error, match=f'job {parent} has no step named "nope"'):
        db.execute("SELECT queuety_retry_from_step(%s, 'nope')", parent)

    assert db.value("SELECT queuety_retry_from_step(%s, 'from')", parent)
    assert step_names(db, parent) == ["kept"]
    family.complete({running: 1})
    assert statuses(db, [running, pending]) == ["cancelled"] * 2
    family.resume(parent)
    assert min(family.wait_on(parent, items(3))) > pending


def test_a_job_that_a_twin_keeps_buried_forgets_nothing(db, family):
    parent = family.start(unique_key="one")
    family.store(parent, "first")
    family.ask(parent, items(1))
    family.bury(parent)
    family.start(unique_key="one")
    with pytest.raises(psycopg.Error, match="stays buried"):
        db.execute("SELECT queuety_retry_from_step(%s, 'first')", parent)
    assert step_names(db, parent) == ["first", "all"]
    assert statuses(db, children_of(db, parent)) == ["pending"]
