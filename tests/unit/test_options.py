"""Options, in the form that the SQL takes."""

from datetime import datetime, timedelta, timezone
from enum import Enum

import pytest

from queuety_pg import InvalidInput, Priority
from queuety_pg.database.call import Call
from queuety_pg.values.options import encode_options, encode_settings
from queuety_pg.worker.spec import parse_queues

BERLIN = timezone(timedelta(hours=1))
MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize(
    ("given", "encoded"),
    [
        ({"queue": None, "delay": None}, {}),
        ({"priority": Priority.HIGH}, {"priority": 2}),
        ({"max_attempts": 2.0}, {"max_attempts": 2}),
        ({"delay": MINUTE, "timeout": 0.5}, {"delay": 60.0, "timeout": 0.5}),
        ({"run_at": datetime(2030, 1, 1, tzinfo=BERLIN)}, {"run_at": "2029-12-31T23:00:00+00:00"}),
        ({"unique": True}, {"is_unique": True}),
        ({"after": 7}, {"after": [7]}),
        ({"after": (7, 8)}, {"after": [7, 8]}),
        ({"rate_limit": (5, MINUTE)}, {"rate_limit": 5, "rate_window": 60.0}),
        ({"rate_limit": 5, "rate_window": 1}, {"rate_limit": 5, "rate_window": 1}),
        ({"backoff": "linear"}, {"backoff": "linear"}),
        ({"backoff": "10, 30"}, {"backoff": [10.0, 30.0]}),
        ({"backoff": [1, MINUTE]}, {"backoff": [1, 60.0]}),
        ({"backoff": 5}, {"backoff": [5]}),
    ],
)
def test_each_spelling_is_encoded(given, encoded):
    assert repr(encode_options(given)) == repr(encoded)  # so that 2.0 does not pass for 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"dealy": 1}, "unknown option 'dealy'; did you mean 'delay'"),
        ({"max_attempts": True}, "max_attempts must be a whole number .* got True"),
        ({"after": 2.0**53}, "after must be a whole number"),
        ({"delay": float("nan")}, "delay must be seconds"),
        ({"jitter": 1.5}, "jitter must be a fraction"),
        ({"unique": 1}, "unique must be True or False"),
        ({"queue": "a\0"}, "queue must be text .* without NUL"),
        ({"queue": "\ud800"}, "queue must be text without lone surrogates"),
        ({"run_at": datetime(2030, 1, 1)}, "time zone"),
        ({"rate_window": 1}, r"rate_limit must be \(max, seconds\)"),
        ({"replace": True, "unique": True}, "replace needs a unique_key"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(InvalidInput, match=message):
        encode_options(given)


def test_a_handler_takes_only_the_options_that_are_settings():
    assert encode_settings("h", {"timeout": MINUTE}) == {"timeout": 60}
    with pytest.raises(InvalidInput, match="handler 'h': unknown setting 'delay'"):
        encode_settings("h", {"delay": 1})


def test_a_workers_queues():
    assert parse_queues("b, a") == parse_queues(["b", "a"]) == ["b", "a"]
    assert parse_queues("a,*") is None
    for nothing in ("", "a,", []):
        with pytest.raises(InvalidInput, match="queue"):
            parse_queues(nothing)


def test_numbers_of_any_class_reach_the_database_as_numbers():
    class Seconds(int, Enum):
        MINUTE = 60

    class Share(float):
        __repr__ = __str__ = lambda self: "a share"

    assert Call("", [Seconds.MINUTE, Share(0.5), True, "as it is", None]).parameters == [
        *("60", "0.5", "true", "as it is", None)
    ]
