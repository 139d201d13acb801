"""Results that are committed with a transaction, and read by children and callbacks."""

import psycopg
import pytest

from queuety_pg import ResultLost
from queuety_pg.testing import drain
from tests.apps import results
from tests.support.waiting import PATIENCE, until

AWKWARD = "é € '; %s \\ \""


@pytest.fixture
def own_app(dsn):
    """The workers' app, in this process."""
    results.app.internals.connector.override(dsn=dsn)
    yield results.app
    results.app.close()


def chain_of(app, *links):
    return app.chain(links).dispatch() + len(links) - 1


def test_results_flow_down_a_chain_and_into_a_callback(app, db, start_worker, journal):
    last = chain_of(app, ("return", "first"), "parents", "parents")
    cents = app.batch([("return", "0.10"), ("return", "0.20")])
    total = app.dispatch("add_parents", after=[*cents, cents[0]])
    orphan = app.dispatch("parents")
    members = [("return", "1.1"), ("return_late", "2.2"), ("commit", {"value": "3.3"})]
    app.create_batch(members).then("add_members").finally_("members").dispatch()
    start_worker("results")

    assert app.wait(last, PATIENCE) == [["first"]]
    assert (app.wait(total, PATIENCE), app.wait(orphan, PATIENCE)) == ("0.40", [])
    journal.wait_for("committed")
    until(lambda: app.batch_results(1) == ["1.1", None, "3.3"])
    journal.open_gate("main")
    query = "SELECT result FROM queuety_jobs WHERE handler LIKE '%members' ORDER BY handler"
    until(lambda: db.rows(query) == [("6.6",), (["1.1", "2.2", "3.3"],)])


def test_a_committed_result_stands_whatever_the_handler_does_next(app, flush):
    endings = [{"then": "raise"}, {}, {"returns": AWKWARD}, {"returns": "other"}]
    items = [(h, {"value": AWKWARD} | e) for e in endings for h in ("commit", "commit_async")]
    *ids, nothing = app.batch([*items, ("commit", {"value": None, "returns": "other"})])
    crashed = app.dispatch("commit", {"value": AWKWARD, "then": "crash"}, after=[*ids, nothing])
    child = app.dispatch("parents", after=[*ids, crashed, nothing])
    log = flush("results").log

    assert [app.wait(id, 0) for id in (*ids, crashed, nothing)] == [AWKWARD] * 9 + [None]
    assert app.wait(child, 0) == [AWKWARD] * 9 + [None]
    ignored = [id for id in (*ids, nothing) if f"job {id} (commit) returned a value" in log]
    assert ignored == [ids[6], nothing] and log.count("a value that is ignored") == 3


def test_nobody_waits_for_a_handler_that_has_committed_its_result(app, db, start_worker, journal):
    job_id = app.dispatch("commit", {"value": "early", "then": "wait"})
    child = app.dispatch("parents", after=job_id)
    start_worker("results", "--poll-interval", 0.05)
    assert (app.wait(job_id, PATIENCE), app.wait(child, PATIENCE)) == ("early", ["early"])
    assert not journal.entries("ran on")
    journal.open_gate("main")
    journal.wait_for("ran on")


def test_a_rollback_forgets_the_result_and_it_cannot_be_set_outside(app, flush):
    nothing, returned, outside = app.batch(
        ["roll_back", ("roll_back", {"returns": 1}), "set_outside"]
    )
    flush("results")
    assert (app.wait(nothing, 0), app.wait(returned, 0)) == (None, 1)
    assert "set_result() must be called inside" in app.get(outside).last_error


def test_a_result_that_is_not_whole_is_logged_and_its_readers_are_told(app, flush):
    items = [("return", "huge"), ("commit", {"value": "huge", "returns": "small"})]
    items += [("return", "opaque"), ("commit", {"value": "opaque"})]
    batches = [app.create_batch([item]).dispatch() for item in items]
    children = [app.dispatch("parents", after=id) for id in (1, 2, 3, 4)]
    log = flush("results").log

    for id, (handler, _), batch, child in zip((1, 2, 3, 4), items, batches, children, strict=True):
        reason = "over the limit of 8 MiB" if id < 3 else "an object of type ellipsis"
        [warning] = [line for line in log.splitlines() if f"job {id} ({handler}) is " in line]
        assert reason in warning and app.get(id).status == "completed"
        assert app.get(child).last_error.startswith(f"ResultLost: the result of job {id} ")
        with pytest.raises(ResultLost, match=f"job {id} .*{reason}"):
            app.batch_results(batch)
        if id < 3:
            with pytest.raises(ResultLost, match=reason):
                app.wait(id, 0)
        else:
            assert app.wait(id, 0) == ["Ellipsis"]


def test_the_readers_see_the_jobs_of_a_tests_own_transaction(own_app, dsn, db):
    members = [("return", "2.5"), ("commit_async", {"value": "2.5"})]
    with psycopg.connect(dsn) as conn, own_app.using(conn):
        chain_of(own_app, ("return", "1.5"), "add_parents", "parents")
        batch = own_app.create_batch(members).then("add_members").dispatch()
        results_by_handler = {job.handler: job.result for job in drain(own_app)}
        assert own_app.batch_results(batch) == ["2.5", "2.5"]
        conn.rollback()
    assert (results_by_handler["parents"], results_by_handler["add_members"]) == (["1.5"], "5.0")
    assert db.count("completed") == 0


def test_under_dispatch_sync_there_are_no_parents_and_the_committed_result_is_returned(own_app):
    assert own_app.dispatch_sync("parents") == [] and own_app.dispatch_sync("add_parents") == 0
    assert own_app.dispatch_sync("commit", {"value": "kept"}) == "kept"
    assert own_app.dispatch_sync("commit_async", {"value": "kept", "returns": 1}) == "kept"
    assert own_app.dispatch_sync("roll_back", {"returns": 1}) == 1


def test_a_result_may_be_exactly_as_large_as_a_payload(app, flush):
    largest = "x" * (8 * 2**20 - 2)  # and its quotation marks
    child = app.dispatch("parents", after=app.dispatch("return", largest))
    flush("results")
    assert app.wait(1, 0) == largest
    with pytest.raises(ResultLost, match=f"job {child} .* {8 * 2**20 + 2} bytes"):
        app.wait(child, 0)  # the same in a list
