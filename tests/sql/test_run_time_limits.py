"""Limits that an operator sets outweigh those that jobs and handlers carry."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["h"])


def publish(db, **settings):
    db.execute("SELECT queuety.publish(%s)", Jsonb({"h": settings}))


@pytest.mark.parametrize("own_limit", [None, 3])
def test_a_groups_limit_goes_down_up_and_back(app, db, worker, own_limit):
    app.batch([{"handler": "h", "concurrency_group": "g", "concurrency_limit": own_limit}] * 20)
    app.set_concurrency_limit(1, group="g")
    assert len(worker.claim(10)) == 1
    db.pass_time(100)
    assert worker.claim(10) == []  # and its lane is parked
    app.set_concurrency_limit(5, group="g")
    assert len(worker.claim(10)) == 4
    app.set_concurrency_limit(None, group="g")
    assert len(worker.claim(10)) == (0 if own_limit else 10)


@pytest.mark.parametrize(
    ("settings", "options", "owner"),
    [
        ({}, {}, {"handler": "h"}),
        ({}, {"concurrency_group": "g"}, {"handler": "h"}),
        ({"rate_limit": 3, "rate_window": 60}, {}, {"handler": "h"}),
        ({"rate_key": "k"}, {}, {"key": "k"}),
        ({}, {"rate_key": "k"}, {"key": "k"}),
        ({}, {"rate_key": "k", "rate_limit": (3, 60)}, {"key": "k"}),
    ],
    ids=str,
)
def test_so_does_a_windows_and_it_outlives_a_deploy(app, db, worker, settings, options, owner):
    app.batch([{"handler": "h", **options}] * 20)
    app.set_rate_limit((1, 3600), **owner)
    publish(db, **settings)
    assert len(worker.claim(10) + worker.claim(10)) == 1
    app.set_rate_limit((5, 3600), **owner)
    assert len(worker.claim(10) + worker.claim(10)) == 4
    app.set_rate_limit(None, **owner)
    assert len(worker.claim(10)) == (0 if "rate_limit" in settings | options else 10)


def test_a_deploy_that_raises_a_handlers_limit_frees_its_parked_jobs(app, db, worker):
    publish(db, rate_limit=1, rate_window=3600)
    app.batch([{"handler": "h", "rate_key": str(n % 3)} for n in range(9)] + ["h"] * 3)
    assert len(worker.claim(20) + worker.claim(20)) == 4
    publish(db, rate_limit=2, rate_window=3600)
    assert len(worker.claim(20) + worker.claim(20)) == 4
    publish(db)
    assert len(worker.claim(20)) == 4


def test_an_uncommitted_change_holds_up_no_claim_and_counts_once_committed(app, db, dsn, worker):
    app.batch([{"handler": "h", "rate_limit": (1, 3600)}] * 5)
    db.execute("SET lock_timeout = '1 ms'")
    with psycopg.connect(dsn) as operator:
        operator.execute("SELECT queuety_set_rate_limit(3, '1 h', handler => 'h')")
        assert len(worker.claim(10) + worker.claim(10)) == 1
    assert len(worker.claim(10)) == 2


def test_the_middleware_applies_its_own_limit_under_a_higher_one(app, db, worker):
    app.set_rate_limit((1000, 60), handler="h")
    app.batch(["h"] * 10)
    query = "SELECT queuety.pass_rate_limit(%s, %s, 2, 60)"
    waits = [db.value(query, id, worker.claims[id]) for id in worker.claim(10)]
    assert [wait == 0 for wait in waits] == [True] * 2 + [False] * 8
