"""A payload or a result arrives whole, or its sender is told."""

import json
import re
from collections import OrderedDict, UserList, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import IntEnum
from functools import reduce
from pathlib import Path

import msgspec
import pytest
from pydantic import BaseModel, Field, SecretStr

from queuety_pg import Bury, InvalidInput, Job, current_job
from queuety_pg.testing import drain, fake
from queuety_pg.values.payloads import MAX_BYTES, encode_payload
from queuety_pg.values.results import encode_result


class Text(str):
    def __str__(self):
        return self  # as Django's SafeString does


class Count(int): ...


class Ratio(float): ...


class Errors(UserList, list):
    """Keeps its items outside the list that it inherits from, as Django's ErrorList does."""


class Level(IntEnum):
    HIGH = 2


class Line(BaseModel):
    day: date
    price: Decimal = Field(Decimal(0), alias="unitPrice")


class Login(BaseModel):
    password: SecretStr | None = None
    scores: list = []


@dataclass
class Box:
    content: object


class Record(msgspec.Struct, rename="upper"):
    content: object


class Opaque:
    def __repr__(self):
        return f"<Opaque {'x' * 2000}>"


class Hostile(list):
    def __iter__(self):
        raise SystemExit


def nested(levels):
    return reduce(lambda inner, _: [inner], range(levels - 1), [])


def circle():
    value = []
    value.extend([value, value])
    return value


LINE, LINE_JSON = Line(day="2030-01-31", unitPrice="1.10"), {"day": "2030-01-31", "price": "1.10"}
FLOATS = [6.022e23, 1e16, 1e15, -1.7976931348623157e308, 5e-324, 1e-7, 0.1, 100.0, 0.0]
AS_JSON_DUMPS = [
    [Text("<b>"), Count(3), Ratio(0.5), Ratio(1e30), Level.HIGH],
    {Text("a"): 1, Count(2): 2, Ratio(0.5): 3, None: 4, False: 5, 7: 6, 1.5: 7},
    OrderedDict(point=namedtuple("Point", "x y")(1, 2)),
    {"email": Errors(["is required"])},
    FLOATS,
    6.022e23,
    [10**4299, -(10**400), "1e5]", "\\u0000 null é\n\x1f\x7f"],
    nested(100),
]
WHOLE = [
    *((value, json.loads(json.dumps(value))) for value in AS_JSON_DUMPS),
    (LINE, LINE_JSON),
    (
        {"lines": [Box(LINE), Record(LINE)]},
        {"lines": [{"content": LINE_JSON}, {"CONTENT": LINE_JSON}]},
    ),
    ({Path("a/b"): Path("c")}, {"a/b": "c"}),
    ([Decimal("1e999999"), Decimal("NaN")], ["1E+999999", "NaN"]),
    (Box(msgspec.Raw(b'{"a": [1E30, 2]}')), {"content": {"a": [1e30, 2]}}),
]
CHANGED = [
    (
        {"a": Opaque(), "b": 1},
        {"a": repr(Opaque()), "b": 1},
        "type tests.client.test_values.Opaque",
    ),
    ([float("nan"), Ratio("inf")], [None, None], "nan"),
    ({"a\0": "b\ud800"}, {"a\ufffd": "b\ufffd"}, "NUL"),
    (Login(password="x"), {"password": "**********", "scores": []}, "a secret in .*Login"),
    (Login(scores=[float("nan")]), {"password": None, "scores": [None]}, "nan"),
    ({(1, 2): 3}, {"(1, 2)": 3}, "key of type tuple"),
    (10**5000, hex(10**5000), "integer"),
    (-(10**4299), hex(-(10**4299)), "integer"),
    (circle(), ["[nested too deeply]"] * 2, "contains itself"),
    ([msgspec.Raw(b"{")], ["{"], "Raw"),
    (msgspec.Raw(b'"\\ud800"'), '"\\ud800"', "Raw"),
    (msgspec.Raw(b'"\\u0000"'), "\ufffd", "NUL"),
    (msgspec.Raw(b"[1e999999, 1e-99999]"), ["1e999999", "1e-99999"], "no float"),
]


def stored(db, encoded):
    """The value that jsonb gives back, and the size that PostgreSQL measures."""
    text = db.value("SELECT %s::jsonb::text", bytes(encoded).decode())
    return msgspec.json.decode(text), len(text.encode())


def exactly(value):
    """Tells 1 from 1.0."""
    return json.dumps(value, sort_keys=True)


def test_whole_values_come_back_equal_and_are_measured_as_postgresql_does(app, db):
    for value, expected in WHOLE:
        result = encode_result(value)
        assert (result.loss, result.reason) == (None, "")
        back, size = stored(db, result.json)
        assert exactly(back) == exactly(expected)
        assert size == len(msgspec.json.format(result.json, indent=0))
        assert exactly(app.get(app.dispatch("h", value)).payload) == exactly(expected)


def test_what_jsonb_cannot_hold_changes_a_result_and_refuses_a_payload(db):
    for value, expected, reason in CHANGED:
        result = encode_result(value)
        assert (result.loss, stored(db, result.json)[0]) == ("changed", expected)
        assert re.search(reason, result.reason)
        with pytest.raises(InvalidInput, match=reason):
            encode_payload(value)


def test_a_result_never_raises(db):
    for value in (nested(101), nested(100_000), Hostile([()])):
        result = encode_result(value)
        assert result.loss == "changed" and stored(db, result.json)


def test_keys_that_collide_are_pointed_out():
    assert encode_result({1: "a", "1": "b"})[:2] == (msgspec.Raw(b'{"1":"b"}'), "changed")
    with pytest.warns(RuntimeWarning, match="two keys that are both written as '1'"):
        encode_payload({1: "a", "1": "b"})


def test_a_result_may_be_as_large_as_a_payload():
    floats = [n / 7 for n in range(100_000)]
    assert msgspec.json.decode(encode_result(floats).json) == floats
    assert encode_result("x" * (MAX_BYTES - 2)).loss is None
    for value in ("x" * (MAX_BYTES - 1), [1e300] * 30_000):
        result = encode_result(value)
        assert result[:2] == (None, "dropped") and "8 MiB" in result.reason


@dataclass
class Typed(Job):
    body: str
    safe: Text
    totals: OrderedDict[int, Ratio]
    lines: list[Line]
    path: Path
    extra: dict

    def handle(self):
        return repr(self)


def test_a_worker_dispatch_sync_and_the_fake_all_get_the_same(app):
    payload = {"surname": 6.022e23, "id": 1, "é": (-0.0, {"b": 1e-7, "a": None}), 10: FLOATS}
    totals = OrderedDict({10: Ratio(1e20), 9: Ratio(1)})
    job = Typed(Text("<b>"), Text("<i>"), totals, (LINE,), Path("a/b"), payload)
    app.register("show", repr)
    app.batch([("show", payload), job])
    from_worker = [each.result for each in drain(app)]
    assert "'surname': 6.022e+23" in from_worker[0] and repr([LINE]) in from_worker[1]

    assert [app.dispatch_sync("show", payload), app.dispatch_sync(job)] == from_worker
    with fake(app) as recorded:
        app.batch([("show", payload), job])
    assert [repr(recorded.jobs[0].payload), repr(recorded.jobs[1].job)] == from_worker


@dataclass
class Measure(Job):
    readings: list

    def handle(self):
        raise Bury

    def failed(self, exception):
        return self.readings


def test_a_hook_gets_equal_floats_and_so_does_whoever_waits_for_it(app):
    Measure.dispatch(FLOATS)
    _, hook = drain(app, raise_errors=False)
    assert exactly(app.wait(hook.id)) == exactly(FLOATS)


def test_middleware_from_a_generator_is_not_lost(app):
    app.register("h", repr, middleware=(layer for layer in [lambda job, next: "wrapped"]))
    app.dispatch("h")
    assert drain(app)[0].result == "wrapped"


@dataclass
class LabelledBox(Box):
    label: str


@dataclass
class Ship(Job):
    box: Box

    def handle(self): ...


def test_what_a_job_class_would_lose_on_its_way_is_pointed_out(app, queuety_fake):
    with pytest.warns(RuntimeWarning, match=r"Ship will get no box\.label"):
        Ship.dispatch(LabelledBox(1, "fragile"))
    job = Ship(Box(1))
    job.carrier = "post"
    with pytest.warns(RuntimeWarning, match="Ship will get no carrier"):
        app.dispatch(job)


def test_progress_that_is_not_stored_whole_is_logged_once(app, caplog):
    @app.handler("report")
    def report(payload):
        for value in ({"share": 0.5}, "x" * 70_000, Opaque(), Opaque()):
            current_job().progress(value)

    app.dispatch("report")
    assert drain(app)[0].progress == repr(Opaque())
    size, type_ = (message for message in caplog.messages if "progress" in message)
    assert "(report)" in size and "64 KiB" in size and "Opaque" in type_


def test_the_command_keeps_every_digit(db, command):
    number = "12345678901234567890.12"
    command("dispatch", "h", "--payload", f"[{number}]")
    command("dispatch", "--from", "-", input=f'{{"handler": "h", "payload": [{number}]}}')
    assert db.rows("SELECT payload ->> 0 AS number FROM queuety_jobs") == [(number,)] * 2
