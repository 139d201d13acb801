"""Retention keeps the results that a job may still read, and goes on past them."""

import pytest

from queuety_pg import ResultLost
from tests.sql.test_claim_plan import cost_of, load
from tests.sql.test_result_readers import complete_all, parent_results
from tests.support.database import SqlWorker


@pytest.fixture(autouse=True)
def _no_retention(db):
    db.execute("SELECT queuety.set_retention('0')")


def maintain(db):
    """Returns whether it is to go on at once."""
    return db.value("SELECT queuety.maintain()") < 1


def sweep(db):
    """Returns the handlers of the finished jobs that are left."""
    for _ in range(3):
        while maintain(db):
            pass
    return [row.handler for row in db.rows("SELECT handler FROM queuety.history ORDER BY id")]


def test_a_parent_stays_for_as_long_as_its_child_may_run(app, db):
    parent = app.dispatch("h")
    child = app.dispatch("child", after=parent, max_attempts=1)
    complete_all(db)
    assert sweep(db) == ["h"]
    worker = SqlWorker(db, ["child"])
    assert worker.claim() == [child] and sweep(db) == ["h"]
    worker.fail(child)
    assert sweep(db) == ["h", "child"]
    app.retry(child)
    worker.claim()
    db.execute("SELECT queuety.complete_before_result(%s, %s)", child, worker.claims[child])
    assert sweep(db) == ["h", "child"] and parent_results(app, child) == [parent]
    worker.complete(child)
    assert sweep(db) == [] and db.rows("TABLE queuety.sweep") == []


def test_only_the_link_before_a_waiting_one_stays_and_no_twin(app, db):
    app.chain([*["h"] * 5, "child"]).dispatch()
    app.dispatch("twin", unique_key="k")
    worker = SqlWorker(db, ["twin"])
    [twin] = worker.claim()
    app.dispatch("twin", unique_key="k", replace=True)
    worker.complete(twin)
    complete_all(db)
    assert sweep(db) == ["h"]


def test_a_parent_of_many_stays_for_the_last_of_them(app, db):
    parent = app.dispatch("h")
    complete_all(db)
    load(db, 300, handler="h", after=[parent])
    last = app.dispatch("child", after=parent)
    complete_all(db)
    assert sweep(db) == ["h"] and parent_results(app, last) == [parent]
    app.cancel(last)
    assert sweep(db) == []


def test_a_parent_stays_for_a_dispatch_that_has_yet_to_commit(app, db, user):
    overdue = app.dispatch("h")
    complete_all(db)
    db.execute("UPDATE queuety.history SET finished_at = now() - interval '1 min'")
    parent = app.dispatch("h")
    child, unlucky = (app.dispatch("child", after=id, conn=user) for id in (parent, overdue))
    complete_all(db)
    assert sweep(db) == ["h"]
    user.commit()
    assert sweep(db) == ["h"] and parent_results(app, child) == [parent]
    with pytest.raises(ResultLost):
        parent_results(app, unlucky)


def test_members_stay_until_the_batch_and_its_callbacks_have_ended(app, db):
    builder = app.create_batch(["h", "dropped", "slow"])
    batch = builder.finally_({"handler": "callback", "max_attempts": 1}).dispatch()
    app.cancel(2)
    complete_all(db)
    assert sweep(db) == ["h", "dropped"]
    worker = SqlWorker(db, ["slow", "callback"])
    worker.complete(*worker.claim())
    assert sweep(db) == ["h", "dropped", "slow"]
    [callback] = worker.claim()
    worker.fail(callback)
    assert len(sweep(db)) == 4 and app.batch_results(batch) == [1, None, None]
    app.retry(callback)
    worker.complete(*worker.claim())
    assert sweep(db) == [] and app.get_batch(batch) is None
    assert db.rows("TABLE queuety.batch_callback") == []


def test_members_stay_for_the_retention_after_their_batch_has_finished(app, db):
    db.execute("SELECT queuety.set_retention('1 day')")
    app.create_batch(["h"]).dispatch()
    complete_all(db)
    db.execute("UPDATE queuety.history SET finished_at = now() - interval '2 days'")
    assert sweep(db) == ["h"]


def test_members_stay_while_a_retry_could_bring_on_then(app, db):
    members = ["h", {"handler": "bad", "max_attempts": 1}]
    app.create_batch(members).dispatch()
    batch = app.create_batch(members).then("callback").dispatch()
    complete_all(db)
    worker = SqlWorker(db, ["bad"])
    for job_id in worker.claim(2):
        worker.fail(job_id)
    assert sweep(db) == ["bad", "h", "bad"] and app.batch_results(batch) == [3, None]
    app.purge(0, status="buried")
    assert sweep(db) == [] and app.get_batch(batch) is None


def test_retention_goes_on_in_bounded_steps_past_what_it_keeps(app, db):
    """The kept jobs and 10 others have finished at one and the same time."""
    batch = app.create_batch([*["h"] * 22_000, "slow"]).dispatch()
    load(db, 10, handler="h")
    complete_all(db, "NULL")
    load(db, 10, handler="h")
    complete_all(db)
    for _ in range(6):
        _, rows = cost_of(db, lambda: maintain(db))
        assert rows < 5 * 5000
    assert db.count("completed") == 22_000

    # A job that becomes old goes at once, and there is no hurry to look at the others again.
    app.cancel(app.dispatch("other"))
    assert not maintain(db) and db.count("cancelled") == 0
    app.cancel_batch(batch)
    assert sweep(db) == []


def test_finding_a_buried_member_walks_neither_the_members_nor_other_burials(app, db):
    load(db, 3000, handler="bad")
    app.create_batch([*["h"] * 3000, "bad"]).then("callback").dispatch()
    app.create_batch([*["h"] * 3000, {"handler": "bad", "queue": "q"}]).then("callback").dispatch()
    load(db, 3000, handler="bad")
    complete_all(db, "NULL")
    db.execute(
        "SELECT queuety.archive(array_agg(ctid), array_agg('buried'::text)) FROM queuety.job"
    )
    app.purge(0, status="buried", queue="q")
    db.execute("ANALYZE; SET enable_seqscan = off; SET plan_cache_mode = force_generic_plan")
    kept = []
    query = "SELECT array_agg(queuety.keeps_members(id, now()) ORDER BY id) FROM queuety.batch"
    buffers, rows = cost_of(db, lambda: kept.extend(db.value(query)))
    assert kept == [True, False] and buffers < 100 and rows < 100


@pytest.mark.parametrize("reader", ["child", "callback"])
def test_results_stay_for_a_handler_that_goes_on_after_set_result(app, db, reader):
    db.execute("SELECT queuety.set_retention('7 days')")
    if reader == "child":
        app.dispatch(reader, after=app.dispatch("h"))
    else:
        app.create_batch(["h"]).then(reader).dispatch()
    complete_all(db)
    db.execute("""UPDATE queuety.history SET finished_at = now() - interval '8 days';
        UPDATE queuety.batch SET (created_at, finished_at) = ('epoch', 'epoch')""")
    worker = SqlWorker(db, [reader])
    [job_id] = worker.claim()
    db.execute("SELECT queuety.complete_with_result(%s, %s, '1')", job_id, worker.claims[job_id])
    assert sweep(db) == ["h", reader]
    db.execute("UPDATE queuety.history SET finished_at = finished_at - interval '25 hours'")
    assert sweep(db) == [reader]


def test_kept_jobs_do_not_slow_the_sweep_through_others_of_their_time(app, db):
    app.create_batch([*["h"] * 4990, "slow"]).dispatch()
    load(db, 6000, handler="h")
    complete_all(db, "NULL")
    app.cancel(app.dispatch("later"))
    for _ in range(4):
        maintain(db)
    assert (db.count("completed"), db.count("cancelled")) == (4990, 0)


def test_a_round_of_the_kept_jobs_goes_on_each_second_and_then_rests(app, db):
    db.execute("SELECT queuety.set_retention('1 day')")
    app.create_batch([*["h"] * 11_000, "slow"]).dispatch()
    complete_all(db, "NULL")
    db.execute("""UPDATE queuety.history SET finished_at = to_timestamp(id);
        INSERT INTO queuety.sweep VALUES ('old jobs', '2000-01-01')""")
    pauses = []
    for _ in range(4):
        _, rows = cost_of(db, lambda: pauses.append(db.value("SELECT queuety.maintain()")))
    assert pauses == [1, 1, 15, 15] and rows < 100
    db.execute("UPDATE queuety.sweep SET last_key = now() WHERE name = 'next round'")
    assert db.value("SELECT queuety.maintain()") == 1
