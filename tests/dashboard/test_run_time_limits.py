"""`inspect` and the dashboard tell a run-time limit from one that jobs carry."""

import re

from tests.apps.dashboard import Visitor
from tests.support.database import SqlWorker


def test_only_limits_that_were_set_at_run_time_are_marked(app, db, command):
    carried = [
        {"concurrency_group": "a", "concurrency_limit": 1},
        {"rate_key": "a", "rate_limit": (1, 60)},
    ]
    limits = [*carried, {"concurrency_group": "b"}, {"rate_key": "c"}]
    app.set_concurrency_limit(1, group="b")
    app.set_rate_limit((1, 60), key="c")
    ids = app.batch([{"handler": "h", **limit} for limit in limits] * 2)
    assert sorted(SqlWorker(db, ["h"]).claim(10)) == ids[:4]

    marked = ["(the limit was set at run time)" in command("inspect", id) for id in ids[4:]]
    assert marked == [False, False, True, True]
    page = Visitor(app).read("/limits")
    assert sorted(re.findall(r"(\w) blocks jobs (.*?) ·", page)) == [
        ("a", "Concurrency"),
        ("a", "Rate, in 1 min"),
        ("b", "Concurrency, set at run time"),
        ("c", "Rate, in 1 min, set at run time"),
    ]
