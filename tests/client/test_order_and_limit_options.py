"""The ways to give order keys, rate costs and run-time limits reach the database, or the fake."""

import asyncio
import json
from dataclasses import astuple
from datetime import timedelta

import psycopg
import pytest

from queuety_pg import InvalidInput, Queuety
from queuety_pg.testing import fake

OPTIONS = {"order_key": "k", "on_burial": "continue", "rate_cost": 7}


def test_every_way_to_dispatch_stores_the_options(app, db, command):
    item = {"handler": "h", **OPTIONS}
    app.dispatch("h", **OPTIONS)
    app.prepare("h").in_order("k", on_burial="continue").rate_cost(7).dispatch()
    app.prepare("h", order_key="k", rate_cost=7).on_burial("continue").dispatch()
    app.prepare("h").on_burial("continue").in_order("k").rate_cost(7).dispatch()
    app.batch([item, app.prepare("h", on_burial="continue").rate_cost(7).in_order("k")])
    app.chain([item, item]).dispatch()
    app.create_batch([item]).dispatch()
    command("dispatch", "h", "--order-key", "k", "--on-burial", "continue", "--rate-cost", 7)
    app.add_schedule("s", item, every=3600)
    db.execute("UPDATE queuety.schedule SET next_at = now()")
    db.execute("SELECT queuety.advance_schedule(queuety.due_schedules() #> '{due, 0}')")
    stored = [job.options for job in db.rows("SELECT options FROM queuety.job ORDER BY id")]
    assert stored == [OPTIONS] * 10 + [OPTIONS | {"schedule": "s"}]


def test_rate_cost_is_a_handler_setting_and_order_is_not(app, db):
    app.register("h", print, rate_cost=5)
    app.migrate()
    assert db.value("SELECT settings FROM queuety.handler WHERE name = 'h'") == {"rate_cost": 5}

    for name in ("order_key", "on_burial"):
        setting, message = {name: OPTIONS[name]}, f"{name} is not a setting; give it when you"
        with pytest.raises(InvalidInput, match=message):
            app.register("other", print, **setting)
        with pytest.raises(psycopg.Error, match=message):
            db.execute("SELECT queuety.publish(%s)", json.dumps({"other": setting}))


def set_limits(app):
    app.set_concurrency_limit(20, group="tenant:3")
    app.set_rate_limit((100, timedelta(minutes=1)), key="stripe")
    asyncio.run(app.aset_rate_limit((5, 0.5), handler="call api"))
    asyncio.run(app.aset_concurrency_limit(None, group="tenant:3"))


def test_limits_are_set_listed_and_removed(app, command):
    def listed(*arguments):
        return [
            (each["kind"], each["name"], each["limit"], each["seconds"])
            for each in json.loads(command("limit", *arguments, "--json"))
        ]

    set_limits(app)
    assert listed() == [("handler", "call api", 5, 0.5), ("key", "stripe", 100, 60)]
    app.set_rate_limit(None, handler="call api")
    assert listed(9, "--rate-key", "stripe", "--window", "1h") == [("key", "stripe", 9, 3600)]
    assert listed("--remove", "--rate-key", "stripe") == []
    assert command("limit", 3, "--group", "g").splitlines()[1].split() == ["group", "g", "3", "-"]
    assert command("limit", "--remove", "--group", "g") == "There are no run-time limits.\n"

    for mistake, message in [
        ("5", "one of --group"),
        ("--group g", "give MAX or --remove"),
        ("5 --group g --handler h", "one of --group"),
        ("5 --handler h", "give --window"),
        ("5 --group g --window 1", "and only then"),
    ]:
        assert message in command("limit", *mistake.split(), status=2)


def test_a_limit_for_an_unknown_handler_is_set_with_a_warning(app, command):
    app.register("call_api", print)
    app.migrate()
    assert "published" not in command("limit", 5, "--window", 1, "--handler", "call_api")
    output = command("limit", 5, "--window", 1, "--handler", "cal_api")
    assert "no handler 'cal_api' is published" in output and output.count("cal_api") == 2


def test_in_order_needs_a_key(app):
    with pytest.raises(InvalidInput, match="order_key must be"):
        app.prepare("h").in_order(None)


def test_limits_take_effect_at_once_inside_using_as_budgets_do(app, db, command):
    with db.connection.transaction(force_rollback=True), app.using(db.connection):
        app.dispatch("h")
        app.set_budget(1, group="g")
        set_limits(app)
    assert db.count("pending") == 0
    assert [len(json.loads(command(name, "--json"))) for name in ("budget", "limit")] == [1, 2]


def test_removing_what_is_not_set_says_so(app, command):
    app.set_rate_limit((1, 1), key="stripe")
    app.set_budget(1, group="g")
    assert "no run-time limit for the key 'strip'" in command(
        "limit", "--remove", "--rate-key", "strip", status=1
    )
    assert "for the handler" in command("limit", "--remove", "--handler", "stripe", status=1)
    assert "no budget for the queue 'g'" in command("budget", "--remove", "--queue", "g")
    assert "stripe" in command("limit") and "group" in command("budget")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda app: app.set_concurrency_limit(0, group="g"), "limit must be a whole number"),
        (lambda app: app.set_concurrency_limit(1, group=None), "group must be text"),
        (lambda app: app.set_rate_limit((1, 1)), "name one of them"),
        (lambda app: app.set_rate_limit((1, 1), key="k", handler="h"), "name one of them"),
        (lambda app: app.set_rate_limit(100, key="k"), r"must be \(max, seconds\)"),
        (lambda app: app.set_rate_limit((1, 0), key="k"), "window must be seconds"),
        (lambda app: app.prepare("h").on_burial("hold").dispatch(), "needs an order_key"),
        (lambda app: app.batch([app.prepare("h", on_burial="hold")]), "needs an order_key"),
        (lambda app: app.prepare("h").on_burial("skip"), "must be hold or continue"),
    ],
)
def test_a_mistake_is_refused_before_connecting(call, message):
    with Queuety("host=/nonexistent") as app, pytest.raises(InvalidInput, match=message):
        call(app)


@pytest.mark.parametrize("is_for_one_app", [True, False])
def test_the_fake_records_options_and_limits(is_for_one_app):
    with Queuety("host=/nonexistent") as app, fake(app if is_for_one_app else None) as recorded:
        app.dispatch("h", **OPTIONS)
        set_limits(app)
    assert recorded.assert_pushed("h").options == OPTIONS
    assert [astuple(change) for change in recorded.limits] == [
        ("group", "tenant:3", 20, None),
        ("key", "stripe", 100, 60),
        ("handler", "call api", 5, 0.5),
        ("group", "tenant:3", None, None),
    ]
