"""What a claim takes from a rate window: costs, and jobs that are claimed ahead."""

import pytest

from tests.support.database import SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h", "other"])


def jobs(app, *costs, handler="h", limit=(10, 60)):
    item = {"handler": handler, "rate_limit": limit, "rate_key": "tokens"}
    return app.batch([item | {"rate_cost": cost} for cost in costs])


def test_a_job_waits_until_enough_units_have_left_the_window(app, db, worker):
    ids = jobs(app, 3, 6, 4)
    assert worker.claim(1) == ids[:1]
    db.pass_time(30)
    assert worker.claim(10) == ids[1:2]
    assert "rate window" in db.value("SELECT queuety.why_waiting(%s)", ids[2])[0]
    db.pass_time(20)
    assert worker.claim(10) == []
    db.pass_time(11)
    assert worker.claim(10) == ids[2:]


def test_one_that_costs_more_than_the_limit_starts_alone_in_an_empty_window(app, db, worker):
    ids = jobs(app, 1, 1_000_000_000, 1)
    for id in ids:
        assert worker.claim(10) + worker.claim(10) == [id]
        db.pass_time(61)


def test_cheap_jobs_cannot_starve_a_costly_one_and_go_on_if_it_is_cancelled(app, db, worker):
    jobs(app, *[1] * 5)
    worker.claim(10)
    first, second = jobs(app, 8, 8, handler="other")
    assert worker.claim(10) == []
    cheap = jobs(app, *[1] * 20)
    assert worker.claim(10) == []
    assert db.value("SELECT queuety.why_waiting(%s)", cheap[0]) == [
        f"the room at its limit is kept for job {first}"
    ]
    db.pass_time(61)
    assert sorted(worker.claim(10) + worker.claim(10)) == [first]

    app.cancel(second)
    assert worker.claim(10) == cheap[:2]


def test_jobs_are_claimed_ahead_under_a_promise_and_count_for_that_much_longer(app, db, worker):
    jobs(app, *[1] * 300, limit=(100, 10))
    assert len(worker.exchange(2, 50)) == 2
    assert len(worker.exchange(2, 50, cursor={"start_within": 10})) == 5
    assert worker.reply["must_start_soon"]
    db.pass_time(11)
    assert len(worker.claim(200)) == 95


def test_a_small_quota_is_not_spent_on_jobs_that_may_be_handed_back(app, worker):
    jobs(app, *[1] * 100, limit=(400, 3600))
    assert len(worker.exchange(2, 50, cursor={"start_within": 1})) == 2


def test_a_window_that_has_closed_lately_gives_nothing_ahead(app, db, worker):
    jobs(app, *[1] * 300, limit=(100, 1))
    assert len(worker.claim(200)) == 100
    db.pass_time(2)
    assert len(worker.exchange(2, 50, cursor={"start_within": 1})) == 2
    assert not worker.reply["must_start_soon"]


@pytest.mark.parametrize("change", ["postponed", "overtaken"])
def test_a_cheap_job_goes_on_once_the_costly_one_is_no_longer_first(app, worker, change):
    limit = {"rate_limit": (10, 60), "rate_key": "tokens"}
    jobs(app, 1)
    app.dispatch("h", unique_key="costly", rate_cost=10, **limit)
    behind = jobs(app, 1)
    assert len(worker.claim(10) + worker.claim(10)) == 1
    if change == "postponed":
        app.dispatch("h", unique_key="costly", replace=True, delay=86400)
    else:
        behind = [app.dispatch("h", run_at="2020-01-01T00:00:00Z", **limit)]
    assert worker.claim(10) == behind
