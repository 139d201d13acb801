import re

import pytest

from tests.apps.dashboard import Visitor
from tests.support.database import SqlWorker


@pytest.fixture
def visitor(app):
    return Visitor(app)


def listed(visitor, path="/batches"):
    return [int(found) for found in re.findall(r'<li id="batch-(\d+)"', visitor.html(path))]


def all_pages(visitor, path):
    return listed(visitor, path) + (
        all_pages(visitor, older) if (older := visitor.follow(path, "Older")) else []
    )


def start(app, name=None, jobs=1):
    return app.create_batch([{"handler": "send", "max_attempts": 1}] * jobs, name=name).dispatch()


def store_ended(db, count):
    db.execute(
        """INSERT INTO queuety.batch
            (name, total, allow_failures, callbacks, created_at, finished_at)
        SELECT 'Ended ' || n, 0, false, '{}', now(), now() FROM generate_series(1, %s) n""",
        count,
    )


def test_each_way_that_a_job_can_stand_is_told_apart(app, db, visitor):
    start(app, "mailing", 10)
    worker = SqlWorker(db, ["send"])
    buried, _, *completed = worker.claim(6)
    worker.complete(*completed)
    worker.fail(buried)
    assert re.search(
        "mailing running #1 .* 1 buried · 1 processing · 4 pending 4 of 10 completed Cancel",
        visitor.read("/batches"),
    )
    assert "Cancel the 5 unfinished jobs of batch 1 (mailing)?" in visitor.html("/batches")


def test_running_batches_come_first_and_every_batch_is_listed_once(app, db, visitor):
    for _ in range(52):
        start(app)
    store_ended(db, 60)
    start(app)
    running, ended = [113, *range(52, 0, -1)], list(range(112, 52, -1))
    assert all_pages(visitor, "/batches") == running + ended
    assert listed(visitor, "/") == running[:5]


def test_an_old_running_batch_leads_however_many_have_ended_since(app, db, visitor):
    start(app, "old")
    store_ended(db, 2)
    db.execute("SELECT setval('queuety.batch_id_seq', 200000)")
    store_ended(db, 2)
    assert listed(visitor) == [1, 200_002, 200_001]
    assert all_pages(visitor, "/batches") == [1, 200_002, 200_001, 3, 2]
    assert all_pages(visitor, "/batches?search=ended+1") == [200_001, 2]


def test_batches_are_searched_by_name_or_id(app, db, visitor):
    store_ended(db, 12)
    start(app, "100% of_the 2")
    for query, ids in [
        ("search=+ENDED+1+", [12, 11, 10, 1]),
        ("search=%25", [13]),
        ("search=2", [13, 2, 12]),
        ("search=%232", [2]),
        ("id=2", [2]),
        ("id=99", []),
    ]:
        assert listed(visitor, f"/batches?{query}") == ids, query
    assert "No batch matches." in visitor.read("/batches?id=99")
    assert visitor.get("/batches?search=%00").status_code == 400
