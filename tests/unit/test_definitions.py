"""Definitions that cannot work as meant give a warning, and sound ones give none."""

import functools
import sys
import warnings
from dataclasses import dataclass
from typing import ClassVar

import pytest

from queuety_pg import InvalidInput, Job, Queuety
from queuety_pg.handlers.job_class import job_classes, job_handler


@pytest.fixture(autouse=True)
def _forget_job_classes():
    known = dict(job_classes)
    yield
    job_classes.clear()
    job_classes.update(known)


def define(**members):
    return type("Defined", (Job,), {"handle": lambda self: None, **members})


def generator(self=None):
    yield


class NeedsMore:
    def handle(self, order, user): ...


class NeedsClient:
    def __init__(self, client): ...

    def handle(self, payload): ...


class Retrying:
    max_retries = 7

    def handle(self, payload=None): ...


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda app: define(max_retries=7), r"Defined\.max_retries .*; set max_attempts"),
        (lambda app: type("Mixed", (Retrying, Job), {}), "set max_attempts"),
        (lambda app: define(timout=7), "set timeout"),
        (lambda app: define(unique=True), "give unique when you dispatch"),
        (lambda app: define(handle=lambda self, payload: None), r"`def handle\(self\)`"),
        (lambda app: define(handle=generator), "remove the yield"),
        (lambda app: define(failed=lambda self: None), r"`def failed\(self, exception\)`"),
        (lambda app: define(middleware=[]), r"`def middleware\(self\)`"),
        (lambda app: app.register("h", lambda: None), "give it one parameter"),
        (lambda app: app.handler("h")(lambda order, user: None), "give it one parameter"),
        (lambda app: app.register("h", NeedsMore), "give it one parameter"),
        (lambda app: app.register("h", NeedsMore()), "give it one parameter"),
        (lambda app: app.register("h", NeedsClient), "register an instance"),
        (lambda app: app.register("h", Retrying), "with max_attempts="),
        (lambda app: define(handler_name="h") and app.register("h", print), "rename one"),
        (lambda app: app.add_middleware(lambda job: None), r"\(job, next\)"),
        (lambda app: app.on_startup(lambda app: None), "needs no arguments"),
        (lambda app: app.on_startup(generator), "split it"),
    ],
)
def test_a_mistake_is_pointed_out_once_at_the_users_line(mistake, remedy):
    with Queuety() as app, pytest.warns(RuntimeWarning, match=remedy) as given:
        mistake(app)
    assert [warning.filename for warning in given] == [__file__]


def test_sound_definitions_give_no_warning():
    def with_session(function):
        return functools.wraps(function)(lambda payload: function("session", payload))

    with Queuety() as app, warnings.catch_warnings(action="error"):
        app.register("decorated", with_session(lambda session, payload: None))
        app.register("optional", lambda payload, retries=3: None)
        app.register("built in", print)
        app.register("instance", NeedsClient(None))

        @dataclass(slots=True)
        class Sound(Job):
            max_retries: int = 3
            entries: ClassVar[int] = 5
            max_attempts = 5
            expires_in = _retries = 60

            @staticmethod
            def handle(): ...


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_may_name_what_is_defined_later_or_never(monkeypatch):
    source = """if True:
        from dataclasses import dataclass
        from typing import ClassVar
        from queuety_pg import Job, Queuety

        app = Queuety()

        @dataclass
        class Ship(Job):
            to: Address
            timeout: ClassVar[int] = 5

            def handle(self) -> OnlyForTypeCheckers:
                return self.to

        @dataclass
        class Address:
            city: str

        class Alert:
            def handle(self, job: OnlyForTypeCheckers): ...

        @app.handler("plain")
        def plain(payload: OnlyForTypeCheckers): ...
    """
    module = type(sys)("forward")
    monkeypatch.setitem(sys.modules, "forward", module)
    exec(source, vars(module))
    with module.app as app:
        assert app.dispatch_sync(module.Ship(module.Address("Oslo"))) == module.Address("Oslo")
        assert "catch:forward.Alert" in app.internals.registry.runnable_handlers()


@pytest.mark.parametrize("slots", [False, True])
def test_class_keywords_are_settings_that_subclasses_inherit(slots):
    @dataclass(slots=slots)
    class Send(Job, rate_cost=5, queue="mail", tries=2, handler_name="send"):
        timeout = 9

    class Bulk(Send, timeout=30):
        queue = "bulk"

    class Free(Bulk, rate_cost=None): ...

    assert job_classes["send"] is Send
    assert job_handler(Send).settings == {"rate_cost": 5, "queue": "mail", "tries": 2, "timeout": 9}
    assert job_handler(Bulk).settings == {
        "rate_cost": 5,
        "queue": "bulk",
        "tries": 2,
        "timeout": 30,
    }
    assert "rate_cost" not in job_handler(Free).settings


def test_fields_and_attributes_with_the_newer_names_are_the_users(queuety_fake):
    with Queuety() as app, warnings.catch_warnings(action="error"):

        @dataclass
        class Send(Job, rate_cost=5):
            order_key: str
            rate_cost: int = 0
            on_burial = "tell me"

            def handle(self): ...

        app.dispatch(Send("mine", 8))
        assert job_handler(define(rate_cost="high")).settings == {}

    pushed = queuety_fake.assert_pushed(Send, {"order_key": "mine", "rate_cost": 8})
    assert pushed.options == {} and job_handler(Send).settings == {"rate_cost": 5}


def test_a_mixin_gets_the_class_keywords_that_are_not_settings():
    class Tagged:
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Send(Job, Tagged, tag="t", queue="mail"): ...

    assert (Send.tag, job_handler(Send).settings) == ("t", {"queue": "mail"})


@pytest.mark.parametrize(
    ("keywords", "members", "message"),
    [
        ({"rate_cots": 5}, {}, "unknown setting 'rate_cots'; did you mean 'rate_cost'"),
        ({"order_key": "k"}, {}, "order_key is not a setting; give it when you dispatch"),
        ({"queue": "a"}, {"queue": "b"}, "both a class keyword and an attribute"),
        ({"rate_cost": 0}, {}, "rate_cost must be a whole number"),
    ],
)
def test_a_bad_class_keyword_is_refused(keywords, members, message):
    with pytest.raises(InvalidInput, match=message):
        job_handler(type("Defined", (Job,), members, **keywords))
