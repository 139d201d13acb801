"""Jobs with one order key run one at a time, in order."""

import pytest

from queuety_pg import QueuetyError
from tests.support.database import SqlWorker
from tests.support.waiting import until

ORDERED = {"handler": "h", "order_key": "k"}
CONTINUING = {**ORDERED, "on_burial": "continue"}


@pytest.fixture
def user(user):
    """Dispatchers never wait for each other either."""
    user.execute("SET lock_timeout = '1 ms'")
    user.commit()
    return user


@pytest.fixture
def worker(impatient_db):
    return SqlWorker(impatient_db, ["h", "other"], ["default", "second"])


def run_all(worker):
    """Completes jobs until there are no more, and returns the ids of each claim."""
    claims = []
    while ids := worker.claim(100):
        claims.append(ids)
        worker.complete(*ids)
    return claims


def singly(ids):
    return [[id] for id in ids]


def bury(worker, job_id):
    assert worker.claim(100) == [job_id]
    worker.report(job_id, "buried", error={})


def test_a_line_ignores_handler_queue_priority_and_limits(app, worker):
    ids = [
        app.dispatch("h", order_key="k", queue="second"),
        app.dispatch("other", order_key="k", concurrency_group="g", concurrency_limit=5),
        app.dispatch("h", order_key="k", rate_limit=(10, 60)),
        app.dispatch("h", order_key="k", priority=3),
    ]
    elsewhere = app.dispatch("h", order_key="K")
    assert run_all(worker) == [[elsewhere, ids[0]], *singly(ids[1:])]


def test_a_call_keeps_its_order_though_unique_jobs_are_inserted_last(app, worker):
    items = [{**ORDERED, "unique_key": str(-n)} if n % 3 else ORDERED for n in range(12)]
    ids = app.batch(items)
    assert run_all(worker) == singly(ids)


def test_the_exchange_that_reports_a_job_claims_the_next(app, worker):
    first, second = app.batch([ORDERED] * 2)
    assert worker.claim(10) == [first]
    report = {"id": first, "claim": worker.claims[first], "outcome": "completed"}
    assert worker.exchange(10, reports=[report]) == [second]


def test_the_first_job_keeps_the_key_through_delays_retries_snoozes_and_crashes(app, db, worker):
    first, second = app.batch([{**ORDERED, "delay": 3600, "max_attempts": 9}, ORDERED])
    for set_back in (
        lambda: worker.fail(first),
        lambda: worker.report(first, "snoozed", seconds=3600),
    ):
        assert worker.claim(10) == [] and worker.reply["exhausted"]
        db.make_due()
        assert worker.claim(10) == [first]
        set_back()
    db.make_due()
    assert worker.claim(10) == [first]
    worker.go_silent()
    app.recover()
    assert run_all(SqlWorker(db, ["h"])) == [[first], [second]]


def test_a_late_commit_waits_for_the_running_job_and_is_not_passed(app, user, worker):
    late = app.dispatch("h", order_key="k", conn=user)
    running = app.dispatch("h", order_key="k")
    assert worker.claim(10) == [running]
    user.commit()
    last = app.dispatch("h", order_key="k")
    assert worker.claim(10) == []
    worker.complete(running)
    assert run_all(worker) == [[late], [last]]


def test_order_follows_dispatch_and_not_the_start_of_a_transaction(app, user, worker):
    app.dispatch("unserved", order_key="another", conn=user)
    first = app.dispatch("h", order_key="k")
    second = app.dispatch("h", order_key="k", conn=user)
    user.commit()
    assert run_all(worker) == [[first], [second]]


@pytest.mark.parametrize("is_placed", [True, False])
def test_a_cancelled_job_leaves_and_cancels_no_other(app, worker, is_placed):
    ids = app.batch([ORDERED] * 6)
    if is_placed:
        worker.exchange()
    for position in (0, 1, 3, 5):
        app.cancel(ids[position])
    last = app.dispatch("h", order_key="k")
    assert run_all(worker) == [[ids[2]], [ids[4]], [last]]


def test_a_cancelled_running_job_keeps_the_key_until_it_has_stopped(app, worker):
    first, second = app.batch([ORDERED] * 2)
    worker.claim(10)
    app.cancel(first)
    assert worker.claim(10) == []
    worker.report(first, "released")
    assert worker.claim(10) == [second]


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_an_open_cancellation_holds_up_only_its_own_line(app, user, worker, level):
    first = app.dispatch("h", order_key="k", delay=3600)
    worker.exchange()
    user.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
    user.execute("SELECT queuety_cancel(%s)", [first])
    unseen = app.dispatch("h", order_key="k")
    others = app.batch([{**ORDERED, "order_key": "other"}] * 2)
    assert run_all(worker) == singly(others)
    user.commit()
    assert run_all(worker) == [[unseen]]


@pytest.mark.parametrize("commits", [True, False])
def test_a_job_that_is_locked_when_its_turn_comes_is_not_passed(app, user, worker, commits):
    first, second, third = app.batch([ORDERED] * 3)
    worker.claim(10)
    user.execute("SELECT queuety_cancel(%s)", [second])
    worker.complete(first)
    assert worker.claim(10) == [] and not worker.reply["exhausted"]
    user.commit() if commits else user.rollback()
    expected = [third] if commits else [second, third]
    for job_id in expected:
        assert until(lambda: worker.claim(10)) == [job_id]
        worker.complete(job_id)


def test_a_buried_job_holds_its_line_until_it_is_retried_or_purged(app, db, worker):
    first, second, third = app.batch([ORDERED] * 3)
    bury(worker, first)
    assert worker.claim(10) == [] and worker.reply["exhausted"]
    app.retry(first)
    bury(worker, first)
    app.retry(first)
    assert worker.claim(10) == [first]
    worker.complete(first)

    bury(worker, second)
    assert worker.claim(10) == []
    db.execute("SELECT queuety_purge('0', 'buried')")
    assert run_all(worker) == [[third]]


def test_a_held_line_survives_a_sequence_that_was_set_back(app, db, worker):
    first, second = app.batch([ORDERED] * 2)
    bury(worker, first)
    db.execute("SELECT setval('queuety.job_id', %s, false)", first)
    assert app.dispatch("h", order_key="other") == first
    assert run_all(worker) == [[first]]
    db.execute("SELECT queuety_purge('0', 'buried')")
    assert run_all(worker) == [[second]]


def test_a_job_that_continues_leaves_the_line_and_rejoins_at_the_back(app, worker):
    first, second, third = app.batch([CONTINUING] * 3)
    bury(worker, first)
    assert worker.claim(10) == [second]
    app.retry(first)
    last = app.dispatch("h", order_key="k")
    assert worker.claim(10) == []
    worker.complete(second)
    assert run_all(worker) == singly([third, first, last])


@pytest.mark.parametrize("has_job_in_front", [True, False])
def test_retried_jobs_go_ahead_of_those_that_wait_for_them(app, db, worker, has_job_in_front):
    parents = app.batch([CONTINUING] * 2)
    between = app.dispatch("h", after=parents)
    in_front = app.batch([{**ORDERED, "delay": 3600}] * has_job_in_front)
    grandchild, last = app.batch([{**ORDERED, "after": between}, ORDERED])
    for parent in parents:
        bury(worker, parent)
    assert worker.claim(10) == []
    for parent in reversed(parents):
        app.retry(parent)
        worker.exchange()
    db.make_due()
    assert run_all(worker) == singly([*in_front, *reversed(parents), between, grandchild, last])


def test_cancelling_the_job_that_a_retry_went_ahead_of_lets_no_other_start(app, worker):
    parent = app.dispatch("h", order_key="k", on_burial="continue")
    child, last = app.batch([{**ORDERED, "after": parent}, ORDERED])
    bury(worker, parent)
    app.retry(parent)
    assert worker.claim(10) == [parent]
    app.cancel(child)
    assert worker.claim(10) == []
    worker.complete(parent)
    assert run_all(worker) == [[last]]


def test_a_retry_goes_ahead_of_a_descendant_that_is_far_away(app, db, worker):
    parent = app.dispatch("h", order_key="k", on_burial="continue")
    app.chain([{"handler": "h", "after": parent}, *["h"] * 1100, ORDERED]).dispatch()
    bury(worker, parent)
    app.retry(parent)
    assert worker.claim(10) == [parent]


def test_a_unique_twin_keeps_its_own_place_and_key(app, db, worker):
    first, twin, last = app.batch([ORDERED, {**ORDERED, "unique_key": "u"}, ORDERED])
    assert app.dispatch("h", 7, unique_key="u", replace=True, order_key="other") == twin
    assert run_all(worker) == singly([first, twin, last])
    assert db.job(twin).payload == 7


def test_the_replacement_of_a_running_job_joins_at_the_back(app, worker):
    running, second = app.batch([{**ORDERED, "unique_key": "u"}, ORDERED])
    worker.claim(10)
    replacement = app.dispatch("h", unique_key="u", replace=True, order_key="k")
    worker.report(running, "buried", error={})
    with pytest.raises(QueuetyError, match="the twin waits in the line that it holds"):
        app.retry(running)
    worker.db.execute("SELECT queuety_purge('0', 'buried')")
    assert run_all(worker) == [[second], [replacement]]


def test_a_hook_runs_while_its_job_holds_the_line(app, db, worker):
    app.chain([ORDERED, ORDERED]).catch("other").dispatch()
    [first] = worker.claim(10)
    [hook] = worker.report(first, "buried", error={})
    assert db.job(hook).handler == "other"
    worker.complete(hook)
    assert worker.claim(10) == []


def test_a_worker_that_finds_another_at_the_lines_comes_back_for_them(app, db, worker):
    other = SqlWorker(db, ["h"])
    app.dispatch("unserved", order_key="other")
    with db.connection.transaction():
        other.exchange()
        first = app.dispatch("h", order_key="k")
        assert worker.claim(10) == [] and not worker.reply["exhausted"]
    assert worker.claim(10) == [first]


@pytest.mark.parametrize("sweep", ["queuety.maintain()", "queuety_purge('1 day')"])
def test_keys_leave_nothing_behind(app, db, worker, sweep):
    ids = app.batch([{**ORDERED, "order_key": str(n % 3)} for n in range(9)])
    worker.claim(10)
    worker.report(ids[0], "buried", error={})
    worker.complete(*ids[1:3])
    app.cancel(ids[8])
    app.retry(ids[0])
    app.batch([{**ORDERED, "order_key": f"bulk {n}"} for n in range(101)])
    run_all(worker)
    db.execute(f"SELECT {sweep}")
    for table in ("job", "line_change", "backlog_key", "line_entry", "held_line"):
        assert db.value(f"SELECT count(*) FROM queuety.{table}") == 0
