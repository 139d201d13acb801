"""Bad input is refused with its cause, from Python and SQL alike, and nothing is half written."""

import json
from datetime import datetime
from functools import reduce

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import InvalidInput, Queuety


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels - 1), [])


def of_size(size):
    return {"k": "x" * (size - len(json.dumps({"k": ""})))}


REFUSED_BY_BOTH = [
    ({"handler": ""}, "handler must be text of 1 to 255 bytes"),
    ({"handler": "é" * 128}, "handler must be text of 1 to 255 bytes"),
    ({"handler": None}, "handler"),
    ({"queue": ""}, "queue must be text"),
    ({"unique_key": "k" * 256}, "unique_key must be text"),
    ({"concurrency_group": 7}, "concurrency_group must be text"),
    ({"priority": 4}, "priority must be .*got 4"),
    ({"priority": 1.5}, "priority must be"),
    ({"max_attempts": 0}, "max_attempts must be"),
    ({"max_attempts": 2**31}, "max_attempts must be"),
    ({"delay": -1}, "delay must be"),
    ({"delay": 1e18}, "delay must be"),
    ({"delay": "soon"}, "delay must be"),
    ({"timeout": 0}, "timeout must be"),
    ({"backoff": "quadratic"}, "backoff must be exponential, linear, fixed or a list"),
    ({"backoff": []}, "backoff must be"),
    ({"backoff": [1, -1]}, "backoff must be"),
    ({"cost_units": 0}, "cost_units must be"),
    ({"rate_limit": 5}, "rate_window"),
    ({"rate_cost": 0}, "rate_cost must be a whole number"),
    ({"order_key": ""}, "order_key must be text"),
    ({"order_key": 7}, "order_key must be text"),
    ({"order_key": "k", "on_burial": "skip"}, "on_burial must be hold or continue"),
    ({"on_burial": "continue"}, "on_burial needs an order_key"),
    ({"run_at": "2030-01-01T00:00:00"}, "run_at must be"),
    ({"run_at": "2030-01-01T00:00:00Z", "delay": 1}, "not both"),
    ({"replace": True}, "replace needs a unique_key"),
    ({"after": "7"}, "after must be"),
    ({"dealy": 5}, "unknown option .dealy"),
    ({"payload": nested(101)}, "nested deeper than 100"),
    ({"payload": of_size(8 * 2**20 + 1)}, "at most 8 MiB"),
]


def test_python_and_sql_refuse_the_same_things_and_name_the_item(app, db, dsn):
    with psycopg.connect(dsn) as conn:
        for fault, message in REFUSED_BY_BOTH:
            items = [{"handler": "good"}, {"handler": "h", **fault}]
            with pytest.raises(InvalidInput, match=rf"^jobs\[1\]: .*{message}"):
                app.batch(items, conn=conn)
            with pytest.raises(psycopg.Error, match=rf"^jobs\[1\]: .*{message}") as refusal:
                db.execute("SELECT queuety_dispatch_many(%s)", Jsonb(items))
            assert refusal.value.sqlstate == "QP001"
        app.dispatch("the transaction is still usable", conn=conn)
    assert db.count("pending") == 1


def test_values_at_the_limits_are_accepted(app):
    for payload in (nested(100), of_size(8 * 2**20), {"text": "\\u0000 null NaN"}):
        assert app.get(app.dispatch("h" * 255, payload)).payload == payload


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        ({"a": ["x\0y"]}, "NUL"),
        ({"a\0": 1}, "NUL"),
        ({"a": float("nan")}, "nan"),
        ([float("-inf")], "inf"),
        ({"a": "\ud800"}, "lone surrogate"),
        ({"a": object()}, "cannot be written as JSON"),
        (nested(5000), "nested deeper"),
    ],
    ids=range(7),
)
def test_python_refuses_what_jsonb_cannot_hold_before_it_connects(payload, message):
    with pytest.raises(InvalidInput, match=message):
        Queuety("host=/nonexistent").dispatch("h", payload)


def test_a_naive_datetime_is_refused():
    with pytest.raises(InvalidInput, match="time zone"):
        Queuety("host=/nonexistent").dispatch("h", run_at=datetime(2030, 1, 1))


@pytest.mark.parametrize(
    "arguments",
    [
        "NULL",
        "''",
        "'h', priority => -1",
        "'h', delay => '-1 s'",
        "'h', run_at => 'infinity'",
        "'h', after => ARRAY[NULL]::bigint[]",
        "'h', options => '[]'",
    ],
)
def test_queuety_dispatch_refuses_bad_arguments(db, arguments):
    with pytest.raises(psycopg.Error) as refusal:
        db.execute(f"SELECT queuety_dispatch({arguments})")
    assert refusal.value.sqlstate == "QP001"


def test_a_call_takes_at_most_a_million_jobs(app, db):
    with pytest.raises(InvalidInput, match="at most 1,000,000"):
        app.batch(iter(lambda: "endless", None))
    with pytest.raises(psycopg.Error, match="at most 1,000,000"):
        db.execute("SELECT queuety_dispatch_many(to_jsonb(array_fill(1, ARRAY[1000001])))")


def test_bad_settings_are_named(monkeypatch):
    with pytest.raises(InvalidInput, match="did you mean 'max_attempts'"):
        Queuety().register("h", print, max_atempts=2)
    with pytest.raises(InvalidInput, match="did you mean 'stale_timeout'"):
        Queuety(stale_timout=2)
    monkeypatch.setenv("QUEUETY_POLL_INTERVAL", "often")
    with pytest.raises(InvalidInput, match=r"QUEUETY_POLL_INTERVAL must be .*'often'"):
        Queuety().stats()
