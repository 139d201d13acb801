"""Defining and dispatching tasks."""

from __future__ import annotations

import asyncio
import functools
import inspect
import pickle
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    HttpUrl,
    Json,
    PrivateAttr,
    RootModel,
    computed_field,
)

from queuety_pg import InvalidInput, Job, Queuety, current_job
from queuety_pg.testing import drain
from tests.apps.tasks import halve

ID = UUID(int=7)
UserId = NewType("UserId", int)


class Colour(Enum):
    RED = "red"


class Pet(BaseModel):
    name: str = Field(alias="Name")
    age: int = Field(default=1, gt=0)


class Cat(Pet):
    lives: int = 9


class Cents(BaseModel):
    amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Login(BaseModel):
    token: str = Field(default="", exclude=True)
    _made: object = PrivateAttr(default_factory=object)


class Row(BaseModel, extra="forbid"):
    id: int = Field(alias="pk")
    external: int = Field(alias="id")
    document: Json[list[int]]

    @computed_field
    def double(self) -> int:
        return 2 * self.id


@pydantic.dataclasses.dataclass
class Size:
    bytes: int = Field(gt=0)


@dataclass
class Home:
    pets: dict[UUID, list[Pet | None]]
    folder: Path


class Point(NamedTuple):
    x: int
    y: Decimal


class Page(TypedDict):
    day: date


def echo_task(app, annotation):
    def echo(value):
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return app.task(name="echo")(echo)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (UUID, ID),
        (Decimal, Decimal("1.10")),
        (datetime, datetime(2030, 1, 2, 3, 4, 5, 6, UTC)),
        (timedelta, timedelta(days=2, microseconds=1)),
        (bytes, b"\0\xff"),
        (float, 6.022e23),
        (Colour, Colour.RED),
        (UserId, 5),
        (Path | None, Path("a/b")),
        (frozenset[date], frozenset({date(2030, 1, 1)})),
        (Point, Point(1, Decimal(2))),
        (Page, {"day": date(2030, 1, 1)}),
        (Home, Home({ID: [Pet(Name="Rex"), None]}, Path("/"))),
        ("list[Pet]", [Pet(Name="Rex", age=3)]),
        (Row, Row(pk=1, id=2, document="[3]")),
        (Size, Size(1)),
        (RootModel[list[int]], RootModel[list[int]]([1])),
        (Iterable[int], [1]),
        (Any, {"a": [1]}),
    ],
)
def test_a_value_goes_there_and_back(app, annotation, value):
    echo = echo_task(app, annotation)
    id = echo.dispatch(value)
    drain(app)
    for result in (echo.wait(id), echo.dispatch_sync(value)):
        assert result == value and type(result) is type(value)


@pytest.mark.parametrize(
    ("annotation", "value", "problem"),
    [
        (UUID, "7", "Invalid UUID"),
        (int, "7", "Expected `int`, got `str`"),
        (int, True, "Expected `int`, got `bool`"),
        (str, None, "Expected `str`, got `null`"),
        (str, b"abc", "Expected `str`, got `bytes`"),
        (list[bytes], ["abcd"], r"Expected `bytes`, got `str` - at `\$\[0\]`"),
        (date, datetime(2030, 1, 1), "Invalid RFC3339 encoded date"),
        (Literal["a"], "b", "Invalid enum value 'b'"),
        (Annotated[int, msgspec.Meta(gt=0)], 0, "Expected `int` >= 1"),
        (Pet, {"name": "Rex", "age": 0}, r"1 validation error for Pet\nage\n.*greater than 0"),
        (Any, object(), ".*an object of type object"),
        (float, float("nan"), ".*the float nan"),
        ("Fraction", 1, "its annotation cannot be read, as name 'Fraction' is not defined"),
    ],
)
def test_a_wrong_argument_is_refused_at_dispatch(app, annotation, value, problem):
    with pytest.raises(InvalidInput, match=f"echo: argument 'value': {problem}"):
        echo_task(app, annotation).dispatch(value)
    assert app.stats()["pending"] == 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (list[int], (1, 2), [1, 2]),
        (float, 1, 1.0),
        (UUID, str(ID), ID),
        (Path, "a", Path("a")),
        (Pet, {"name": "Rex"}, Pet(Name="Rex")),
        (Any, (1, 2), [1, 2]),
    ],
)
def test_a_value_that_means_the_same_is_converted(app, annotation, value, arrives):
    result = echo_task(app, annotation).dispatch_sync(value)
    assert result == arrives and type(result) is type(arrives)


@pytest.mark.parametrize(
    ("annotation", "value", "change"),
    [
        (Pet, Cat(Name="Tom"), r"no \w+\.lives"),
        (Any, ID, r"\w+ as str, not UUID"),
        (dict, {"user": ID}, r"\w+\[\.\.\.\] as str, not UUID"),
        (dict, {1: 2}, r"\w+ with its keys as text"),
        (list[Any], [Pet(Name="Rex")], r"\w+\[\.\.\.\] as dict, not Pet"),
        (list[Cents], [Cents(amount=5)], r"\w+\[\.\.\.\]\.amount with another value"),
        (Login, Login(token="secret"), r"\w+\.token with another value"),
    ],
)
def test_a_change_on_the_way_is_pointed_out(app, caplog, annotation, value, change):
    @dataclass
    class Holder(Job, handler_name="holder"):
        __annotations__ = {"value": annotation}

        def handle(self): ...

    def produce():
        return value

    with pytest.warns(RuntimeWarning, match=f"echo will get {change}"):
        echo_task(app, annotation).prepare(value).when(False)
    with pytest.warns(RuntimeWarning, match=f"Holder will get {change}"):
        app.prepare(Holder(value)).when(False)
    produce.__annotations__ = {"return": annotation}
    app.task(name="produce")(produce).dispatch()
    drain(app)
    assert re.search(rf"\(produce\): whoever waits for it will get {change}", caplog.text)
    assert "secret" not in caplog.text


@pytest.mark.filterwarnings("error")
def test_what_only_compares_unequal_is_no_change(app, caplog):
    echo_task(app, tuple[Decimal, Login, Page]).dispatch(
        (Decimal("NaN"), Login(), {"day": "2030-01-01"})
    )
    assert [job.status for job in drain(app)] == ["completed"] and not caplog.text


def test_every_kind_of_parameter_is_filled_by_name(app):
    @app.task
    def mixed(a: int, b: int = 2, /, c: int = 3, *, conn: str = "", **rest: UUID) -> list[Any]:
        return [a, b, c, conn, [each.int for each in rest.values()]]

    id = mixed.dispatch(1, conn="mine", other=ID)
    assert app.get(id).payload == {"a": 1, "conn": "mine", "other": str(ID)}
    drain(app)
    assert mixed.wait(id) == mixed(1, conn="mine", other=ID) == [1, 2, 3, "mine", [7]]
    with pytest.raises(InvalidInput, match="two arguments named 'a'"):
        mixed.dispatch(1, a=ID)


@pytest.mark.parametrize(
    ("args", "kwargs", "problem"),
    [
        ((), {}, "missing a required argument: 'value'"),
        ((1, 2), {}, "too many positional arguments"),
        ((1,), {"delay": 5}, "'delay'; options go on a prepared job"),
        ((1,), {"conn": 5}, "'conn'; options go on a prepared job"),
    ],
)
def test_a_call_that_does_not_match_the_signature_is_refused(app, args, kwargs, problem):
    with pytest.raises(InvalidInput, match=problem):
        echo_task(app, int).dispatch(*args, **kwargs)


def test_a_task_dispatches_through_its_own_app_in_every_way(app, dsn, db):
    with Queuety(dsn) as other:
        echo = echo_task(other, int)

        async def dispatch_async():
            assert await echo.adispatch_sync(0) == 0
            await echo.adispatch(1)
            await echo.adispatch_if(True, 2)
            await echo.adispatch_unless(False, 3)
            return [await echo.adispatch_if(False, 0), await echo.adispatch_unless(True, 0)]

        assert asyncio.run(dispatch_async()) == [None, None]
        assert [echo.dispatch_if(False, 0), echo.dispatch_unless(True, 0)] == [None, None]
        echo.dispatch_if(True, 4)
        echo.dispatch_unless(False, 5)
        with db.connection.transaction(force_rollback=True):
            echo.prepare(0).dispatch(conn=db.connection)
        other.batch([echo.prepare(6)])
        assert [job.result for job in drain(other)] == [1, 2, 3, 4, 5, 6]


def test_a_task_alone_stands_for_a_job_a_callback_or_a_catch(app):
    @app.task(name="bare")
    def bare(n: int = 0) -> int:
        return n

    @app.task(name="member", max_attempts=1)
    def member():
        raise KeyError("k")

    @app.task(name="done")
    def done(batch_id: int) -> bool:
        return batch_id == current_job().batch_id

    @app.task(name="alert")
    def alert(error: str) -> str:
        return error

    @app.task(name="tagged")
    def tagged(tag: str, batch_id: int | None = None) -> bool:
        return batch_id == current_job().batch_id

    app.create_batch([bare]).then(bare).finally_(done).dispatch()
    app.create_batch([]).then(tagged.prepare("t")).dispatch()
    app.chain([member, bare]).catch(alert).dispatch()
    ran = drain(app, raise_errors=False)
    assert sorted((job.handler, job.result) for job in ran if job.status == "completed") == [
        ("alert", "KeyError: 'k'"),
        ("bare", 0),
        ("bare", 0),
        ("done", True),
        ("tagged", True),
    ]
    app.add_schedule("tick", bare, every=60)
    assert app.schedules()[0].job["handler"] == "bare"

    with pytest.raises(InvalidInput, match="alert needs the argument 'error', and would be given"):
        app.create_batch([bare]).then(alert)
    with pytest.raises(InvalidInput, match="done: missing a required argument: 'batch_id'"):
        app.add_schedule("tick", done, every=60)
    with pytest.raises(InvalidInput, match="the arguments of bare are its payload"):
        app.dispatch(bare, {"n": 1})


def test_a_result_that_does_not_fit_the_annotation_is_an_error(app):
    @app.task(name="liar")
    def liar() -> int:
        return "seven"

    id = liar.dispatch()
    drain(app)
    with pytest.raises(InvalidInput, match="does not fit the return annotation of liar"):
        liar.wait(id)
    assert app.wait(id) == "seven"


def test_a_task_looks_like_its_function():
    assert (halve.__name__, list(inspect.signature(halve).parameters)) == ("halve", ["amount"])
    assert asyncio.run(halve(Decimal(3))) == Decimal("1.5")
    with pytest.raises(AttributeError, match=r"'delay'; use dispatch"):
        halve.delay(1)
    assert pickle.loads(pickle.dumps(halve)) is halve


def many(*values: int): ...
def bound(self, n: int): ...
def yields(n: int):
    yield n


def takes_a_socket(peers: list[socket.socket]): ...
def takes_a_union(pet: Pet | Home): ...
def takes_a_url(url: HttpUrl): ...
def has_a_field(n: int = Field(5)): ...
def fine(n: int, peer: socket.socket | None = None): ...
def script(): ...


script.__module__ = "__main__"


@pytest.mark.parametrize(
    ("function", "settings", "remedy"),
    [
        (many, {}, r"\*values cannot be filled; take a list"),
        (lambda n: n, {"name": "x"}, "use def"),
        (script, {}, "move it to a module, or give the task a name="),
        (functools.partial(fine, 1), {}, "give the task a name="),
        (bound, {}, r"can call current_job\(\)"),
        (yields, {}, "it is a generator"),
        (takes_a_socket, {}, "argument 'peers': a socket cannot be made from JSON"),
        (takes_a_union, {}, "argument 'pet': .* choose one type"),
        (takes_a_url, {}, "HttpUrl works only as part of a model"),
        (has_a_field, {}, "give a plain default"),
        (Home, {}, "must be a function"),
        ("name", {}, r"@app.task\(name=\.\.\.\)"),
        (fine, {"bind": True}, r"call current_job\(\)"),
        (fine, {"autoretry_for": (OSError,)}, "set retry_on"),
        (fine, {"max_retries": 3}, "set max_attempts"),
        (fine, {"retry_on": (OSError(),)}, "a tuple of exception classes"),
        (fine, {"failed": lambda exception: None}, r"def hook\(exception, \*\*arguments\)"),
    ],
)
def test_a_task_that_could_not_work_is_refused_where_it_is_defined(function, settings, remedy):
    with pytest.raises(InvalidInput, match=remedy):
        Queuety().task(**settings)(function)


def test_tasks_that_are_unusual_but_can_work(app):
    @functools.wraps(fine)
    def decorated(*args, **kwargs):
        return args, kwargs

    assert app.task(name="script")(script).dispatch_sync() is None
    assert app.task(decorated).dispatch_sync(n=1, peer=None) == ((1,), {"peer": None})
    assert app.task(name="partial")(functools.partial(fine, 1)).dispatch_sync() is None


def test_a_built_in_method_can_be_a_handler(app):
    payloads = []
    app.register("keep", payloads.append)
    app.dispatch("keep", [1])
    drain(app)
    assert payloads == [[1]]
