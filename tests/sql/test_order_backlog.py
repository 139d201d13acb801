"""A flood of ordered jobs holds up no other key, and nothing passes it in its own lines."""

import pytest
from psycopg.types.json import Jsonb

from tests.sql.test_claim_plan import cost_of
from tests.support.database import SqlWorker

STUCK = {"handler": "unserved", "order_key": "flood"}
FLOOD = 2500  # three steps


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


def placed(db):
    return db.value("SELECT count(job_id) FROM queuety.line_entry")


def run_singly(worker):
    """Completes jobs until there are no more, and returns their ids. No two may start together."""
    started = []
    while (ids := worker.claim(10)) or not worker.reply["exhausted"]:
        assert len(ids) <= 1
        worker.complete(*ids)
        started += ids
    return started


@pytest.mark.parametrize(
    "flood",
    [
        """SELECT queuety_dispatch_many(jsonb_agg(%s || jsonb_build_object('order_key', n::text)))
        FROM generate_series(1, %s) n""",
        """SELECT count(queuety_dispatch('unserved', options => %s - 'handler'))
        FROM generate_series(1, %s)""",
    ],
    ids=["one call", "many calls"],
)
def test_another_keys_line_moves_in_the_first_steps(app, db, worker, flood):
    db.execute(flood, Jsonb(STUCK), FLOOD)
    first, second = app.batch([{"handler": "h", "order_key": "k"}] * 2)
    assert worker.claim(10) == [first]
    report = {"id": first, "claim": worker.claims[first], "outcome": "completed"}
    assert worker.exchange(10, reports=[report]) == [second]
    assert placed(db) < FLOOD


def test_a_key_at_the_end_of_the_flood_keeps_its_order_and_holds_up_no_other(app, db, worker):
    ours = {"handler": "h", "order_key": "k"}
    first = app.batch([STUCK] * FLOOD + [ours])[-1]
    second, other = app.batch([ours, {**ours, "order_key": "other"}])
    db.execute("SELECT queuety.maintain()")
    assert worker.claim(10) == [other]
    third = app.dispatch("h", order_key="k")
    assert db.value("SELECT queuety.inspect(%s)", third)["job_in_front"] == second
    assert run_singly(worker) == [first, second, third]


def test_a_bulk_does_not_pass_the_joins_that_a_step_has_left(app, worker):
    for _ in range(11):
        app.batch([STUCK] * 100)
    first = app.dispatch("h", order_key="k")
    second = app.batch([{"handler": "h", "order_key": "k"}] + [STUCK] * 100)[0]
    assert run_singly(worker) == [first, second]


def test_passing_the_flood_makes_no_cycle_with_a_late_commit(app, user, worker):
    with user.transaction():
        late = app.dispatch("h", order_key="a", conn=user)
        late_child = app.dispatch("h", order_key="b", after=late, conn=user)
        parent = app.batch([STUCK] * FLOOD + [{"handler": "h", "order_key": "b"}])[-1]
        child = app.dispatch("h", order_key="a", after=parent)
        behind = app.dispatch("h", order_key="a")
        assert worker.claim(10) == []
    last = app.dispatch("h", order_key="a")
    assert run_singly(worker) == [late, late_child, parent, child, behind, last]


def test_a_bulk_cancellation_holds_up_no_other_line(app, db, worker):
    first, second = app.batch([{"handler": "h", "order_key": "k"}] * 2)
    assert worker.claim(10) == [first]
    batch = db.value("SELECT queuety_create_batch(%s)", Jsonb([STUCK] * FLOOD))
    db.execute("SELECT queuety_cancel_batch(%s)", batch)
    new = app.dispatch("h", order_key="new")
    report = {"id": first, "claim": worker.claims[first], "outcome": "completed"}
    assert worker.exchange(10, reports=[report]) == [second, new]
    assert db.value("SELECT count(*) FROM queuety.line_change WHERE kind = 'bulk leave'") > 0


def test_a_sweep_reads_no_notes_of_jobs_that_are_still_in_the_backlog(app, db):
    app.batch([{**STUCK, "order_key": str(n)} for n in range(200)])
    read = """SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relname ~ '^backlog_key'"""
    with db.connection.transaction():
        before = db.value(read)
        db.execute("SELECT queuety.maintain()")
        assert db.value(read) - before < 10
    assert db.value("SELECT count(*) FROM queuety.backlog_key") == 200


def test_passing_the_flood_reads_no_notes_of_other_keys(app, db, worker):
    flood = "SELECT count(queuety_dispatch('unserved', options => %s)) FROM generate_series(1, %s)"
    db.execute(flood, Jsonb({"order_key": "endpoint:" + "7" * 34}), 2 * FLOOD)
    db.execute("ANALYZE")
    ids = app.batch([{"handler": "h", "order_key": str(n)} for n in range(50)])
    claimed = []
    _, rows = cost_of(db, lambda: claimed.extend(worker.claim(50)))
    assert claimed == ids and rows < 10 * FLOOD
