"""The results of parents and of a batch's members, a page at a time."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import InvalidInput, ResultLost
from queuety_pg.database.result_reader import ResultReader
from tests.sql.test_claim_plan import cost_of
from tests.support.database import SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


def complete_all(db, result="to_jsonb(id)"):
    """Completes each job of the handler `h`, by default with its id as its result."""
    db.execute(f"""
        SELECT queuety.archive(array_agg(ctid), NULL, NULL, jsonb_object_agg(id, {result}))
        FROM queuety.job WHERE handler = 'h'""")


def parent_results(app, job_id, annotation=Any):
    return ResultReader.of_parents(app.internals.connector, job_id, annotation).read()


def pages(db, function, id):
    found, cursor = [], None
    while not found or cursor:
        page = db.value(f"SELECT queuety_{function}(%s, %s)", id, cursor and Jsonb(cursor))
        found.append(page["results"])
        cursor = page["next"]
    return found


def test_parents_come_in_the_order_of_after_whenever_they_completed(app, db):
    early = app.dispatch("h")
    complete_all(db)
    a, b = app.batch(["h", "h"])
    after = [b, early, a, b]
    children = [
        app.dispatch("child", after=after),
        app.batch([{"handler": "child", "after": after}])[0],
        db.value("SELECT queuety_dispatch('child', after => %s::bigint[])", after),
    ]
    assert parent_results(app, children[0]) == [None, early, None, None]
    complete_all(db)
    assert [parent_results(app, child) for child in children] == [after] * 3
    assert parent_results(app, app.dispatch("child", after=[a, a])) == [a, a]
    assert parent_results(app, a) == []


def test_a_link_with_parents_of_its_own_has_the_link_before_it_last(app, db):
    other = app.dispatch("h")
    first = app.chain(["h", {"handler": "child", "after": other}]).dispatch()
    complete_all(db)
    assert parent_results(app, first + 1) == [other, first]


def test_a_running_twin_is_no_parent_unless_after_names_it(app, db, worker):
    twins = [app.dispatch("h", unique_key=key) for key in "ab"]
    worker.claim(2)
    plain = app.dispatch("h", unique_key="a", replace=True)
    named = app.dispatch("h", unique_key="b", replace=True, after=twins[1])
    complete_all(db)
    assert (parent_results(app, plain), parent_results(app, named)) == ([], [twins[1]])


def test_parents_keep_their_places_when_the_sequence_is_set_back(app, db):
    a, b = app.batch(["h", "h"])
    child = app.dispatch("child", after=[b, a])
    complete_all(db)
    db.execute("SELECT setval('queuety.job_id', 1, false)")
    assert app.dispatch("h") == a
    db.execute("SELECT queuety.repair_sequences()")
    assert parent_results(app, child) == [b, a]


def test_members_come_in_dispatch_order_among_other_jobs(app, db, worker):
    db.execute("ALTER SEQUENCE queuety.job_id INCREMENT 700")
    batch = app.create_batch([{"handler": "h", "max_attempts": 1}] * 5).dispatch()
    db.execute("ALTER SEQUENCE queuety.job_id INCREMENT 1 RESTART 2")
    stranger = app.dispatch("h", priority=3)
    _, buried, cancelled, running, *done = sorted(worker.claim(6), key=lambda id: id != stranger)
    worker.fail(buried)
    app.cancel(cancelled)
    query = "SELECT queuety.complete_with_result(%s, %s, %s)"
    for id in (stranger, *reversed(done)):
        db.execute(query, id, worker.claims[id], Jsonb(id))
    assert app.batch_results(batch) == [None, None, None, *done]
    assert (app.get(running).batch_id, db.job(buried).batch_id) == (batch, batch)
    assert app.get(stranger).batch_id is None
    assert app.batch_results(app.create_batch([]).dispatch()) == []


def test_what_is_purged_or_unknown_is_never_a_silent_none(app, db):
    batch = app.create_batch(["h", {"handler": "h", "queue": "other"}, "h"]).dispatch()
    child = app.dispatch("child", after=[1, 2])
    complete_all(db)
    assert app.purge(0, queue="other") == 1
    with pytest.raises(ResultLost, match="job 2 is gone: the job was purged"):
        parent_results(app, child)
    with pytest.raises(ResultLost, match="1 of the 3 jobs of batch 1 were purged"):
        app.batch_results(batch)
    app.cancel(child)
    app.purge(0)
    with pytest.raises(ResultLost, match=f"job {child} was purged"):
        parent_results(app, child)
    assert db.rows("TABLE queuety.parent_list") == []
    with pytest.raises(InvalidInput, match="there is no batch 9"):
        app.batch_results(9)
    with pytest.raises(InvalidInput, match="None"):
        app.batch_results(None)


def test_an_interrupted_result_is_lost_to_both_readers(app, db, worker):
    batch = app.create_batch(["h"]).dispatch()
    [job_id] = worker.claim()
    child = app.dispatch("child", after=job_id)
    db.execute("SELECT queuety.complete_before_result(%s, %s)", job_id, worker.claims[job_id])
    assert app.batch_results(batch) == [None]
    worker.fail(job_id)
    for read in (lambda: app.batch_results(batch), lambda: parent_results(app, child)):
        with pytest.raises(ResultLost, match=f"job {job_id} .* did not return"):
            read()


def test_a_committed_result_is_final_and_its_handler_is_not_stopped(app, db, worker):
    job_id, lost = app.batch(["h", "h"])
    worker.claim(2)
    claim = worker.claims[job_id]
    commit = "SELECT queuety.complete_with_result(%s, %s, NULL, loss => %s)"
    with pytest.raises(psycopg.Error, match="loss must be dropped or changed"):
        db.execute(commit, job_id, claim, "mislaid")
    db.execute(commit, job_id, claim, None)
    db.execute("UPDATE queuety.job SET claim = claim + 1, worker_id = 0")
    reconcile = "SELECT queuety.reconcile_claims(%s, 'test', %s::bigint[], %s::bigint[])"
    assert db.value(reconcile, worker.id, [job_id, lost], [claim] * 2)["stop"] == [[lost, claim]]

    report = "SELECT queuety.complete_many(ARRAY[%s::bigint], ARRAY[%s::bigint], results => %s)"
    assert db.value(report, job_id, claim, Jsonb({job_id: 42})) == []
    worker.report(job_id, "completed", loss="dropped", reason="it is huge")
    assert app.wait(job_id, 0) is None


@dataclass
class Receipt:
    total: Decimal


def test_an_annotation_gets_exact_values_and_names_the_job_that_does_not_fit(app, db):
    batch = app.create_batch(["h", "unfinished"]).dispatch()
    complete_all(db, """'{"total": 0.10000000000000000000001}'::jsonb""")
    exact = Receipt(Decimal("0.10000000000000000000001"))
    assert app.batch_results(batch, Receipt) == [exact, None]
    assert app.batch_results(batch) == [{"total": 0.1}, None]
    with pytest.raises(InvalidInput, match=r"the result of job 1 does not fit .*Expected `int`"):
        app.batch_results(batch, int)


def test_a_page_is_bounded_in_rows(app, db):
    batch = app.create_batch(["h"] * 10_500).dispatch()
    ids = list(range(1, 10_501))
    child = app.dispatch("child", after=ids[::-1])
    complete_all(db)
    assert (app.batch_results(batch), parent_results(app, child)) == (ids, ids[::-1])
    for function, id in (("batch_results", batch), ("parent_results", child)):
        _, rows = cost_of(db, lambda f=function, id=id: db.value(f"SELECT queuety_{f}(%s)", id))
        assert 1000 <= rows < 3100


def test_a_page_is_bounded_in_bytes_however_well_they_compress(app, db):
    batch = app.create_batch(["h"] * 5).dispatch()
    child = app.dispatch("child", after=[5, 4, 3, 2, 1])
    complete_all(db, "to_jsonb(repeat(id::text, 3000000))")
    for function, id, expected in (
        ("batch_results", batch, [[1, 2], [3, 4], [5]]),
        ("parent_results", child, [[5, 4], [3, 2], [1]]),
    ):
        assert [[entry["id"] for entry in page] for page in pages(db, function, id)] == expected
    assert app.batch_results(batch) == [str(n) * 3_000_000 for n in range(1, 6)]
