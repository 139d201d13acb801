"""Which job a claim takes next."""

import pytest

from tests.support.database import SqlWorker


def one_by_one(worker):
    return [id for [id] in iter(worker.claim, [])]


@pytest.mark.parametrize("take", [one_by_one, lambda worker: worker.claim(100)])
def test_queues_come_first_then_priority_then_due_time_then_id(app, db, take):
    early = "2020-01-01T00:00:00Z"
    jobs = {
        6: app.dispatch("a", queue="second", priority=3),
        5: app.dispatch("a", queue="first"),
        3: app.dispatch("b", queue="first", run_at=early),
        4: app.dispatch("a", queue="first", run_at=early),
        2: app.dispatch("a", queue="first", priority=1),
        1: app.dispatch("b", queue="first", priority=3),
    }
    app.dispatch("a", queue="first", priority=3, delay=60)
    app.dispatch("a", queue="unlisted", priority=3)
    worker = SqlWorker(db, ["a", "b"], ["first", "second"])
    assert take(worker) == [jobs[place] for place in sorted(jobs)]


def test_a_worker_of_all_queues_goes_by_priority_and_lets_queues_take_turns(app, db):
    app.batch([{"handler": "h", "queue": queue} for queue in "aaabbb"])
    app.dispatch("h", queue="z", priority=1)
    order = one_by_one(SqlWorker(db, ["h"], queues=None))
    assert "".join(db.job(id).queue for id in order) == "zababab"


def test_limited_groups_of_equal_priority_take_turns(app, db):
    for group in "abc":
        item = {"handler": "h", "payload": group, "concurrency_group": group}
        app.batch([item | {"concurrency_limit": 10}] * 3)
    order = [db.job(id).payload for id in one_by_one(SqlWorker(db, ["h"]))]
    assert sorted(order[:3]) == list("abc")
    assert order == order[:3] * 3


def test_limited_and_plain_jobs_keep_their_order_of_arrival(app, db):
    limited = {"handler": "h", "rate_limit": (100, 60)}
    ids = app.batch(["h", limited, "h", "h", limited, limited, "h"])
    assert one_by_one(SqlWorker(db, ["h"])) == ids


def test_a_paused_queue_gives_nothing_until_it_is_resumed(app, db):
    worker = SqlWorker(db, ["h"], ["a", "b"])
    paused, other = app.dispatch("h", queue="a"), app.dispatch("h", queue="b")
    app.pause("a")
    assert worker.claim(10) == [other]
    app.resume("a")
    assert worker.claim(10) == [paused]
