"""Definitions that cannot work as meant give a warning, and sound ones give none."""

import functools
import sys
import warnings
from dataclasses import dataclass
from typing import ClassVar

import pytest

from queuety_pg import Job, Queuety
from queuety_pg.handlers.job_class import job_classes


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
