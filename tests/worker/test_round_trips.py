"""Quick jobs under a tight limit: each exchange reports a full set and claims the next."""

import pytest

from tests.support.exchanges import COUNT_CALLS

GROUP = {"concurrency_group": "g", "concurrency_limit": 10}


@pytest.mark.parametrize("limit", ["group", "budget"])
def test_a_limit_of_ten_costs_about_one_exchange_for_ten_jobs(app, db, flush, limit):
    db.execute(COUNT_CALLS)
    if limit == "budget":
        app.set_budget(10, queue="default")
    app.batch([{"handler": "noop"} | (GROUP if limit == "group" else {})] * 500)
    flush("basic")
    assert db.count("completed") == 500
    assert db.value("SELECT count(*) FROM call") < 80


def test_a_slow_job_after_quick_ones_keeps_no_other_from_a_free_slot(app, start_worker, journal):
    quick, slow = ({"handler": name, **GROUP} for name in ("noop", "gated"))
    app.batch([quick] * 50)
    app.batch([slow] * 10)
    start_worker("basic")
    assert len(journal.wait_for("started", 10)) == 10
