"""The app's methods that find and repair jobs, and how the fake records them."""

import asyncio
from dataclasses import astuple, fields
from datetime import date
from decimal import Decimal

import pytest

from queuety_pg import InvalidInput, Queuety
from queuety_pg.dispatching import finding
from queuety_pg.testing import fake
from queuety_pg.values.job_filter import JobFilter
from tests.support.database import SqlWorker


@pytest.fixture(params=["sync", "async"])
def call(request):
    def call(app, name, *arguments, **keywords):
        if request.param == "sync":
            return getattr(app, name)(*arguments, **keywords)
        return asyncio.run(getattr(app, f"a{name}")(*arguments, **keywords))

    return call


def test_jobs_returns_whole_records_from_every_piece(app, db, call, monkeypatch):
    monkeypatch.setattr(finding, "JOBS_PER_CALL", 2)
    old = app.dispatch("h", {"day": date(2031, 1, 2), "total": Decimal("1.10")})
    db.execute("SELECT setval('queuety.job_id', 5000000)")
    ids = app.batch([("h", {"n": n}) for n in range(5)])[::-1]

    def found(**filters):
        return [job.id for job in call(app, "jobs", **filters)]

    assert found() == found(handler="h", queue=None) == [*ids, old]
    assert found(limit=3) == ids[:3]
    assert found(limit=3, before=ids[2]) == [*ids[3:], old]
    assert call(app, "jobs", payload={"day": date(2031, 1, 2)}) == [app.get(old)]
    assert found(payload={"total": Decimal("1.10")}) == found(search="2031-01") == [old]
    assert found(status="buried") == []


def test_jobs_takes_every_field_of_a_filter():
    assert list(finding.FilterArguments.__annotations__) == [f.name for f in fields(JobFilter)]


def test_a_bad_filter_is_refused_by_name(app):
    for filters, message in [
        ({"batch": 7}, "did you mean 'batch_id'"),
        ({"status": "failed"}, "status"),
        ({"handler": ""}, "handler must be text"),
        ({"search": ""}, "search must be text"),
        ({"error": "a\0"}, "error must be text"),
        ({"failed": "no"}, "failed must be True or False"),
        ({"payload": {"n": float("nan")}}, "payload cannot be written"),
        ({"limit": 0}, "limit must be"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            app.jobs(**filters)


def test_each_repair_reaches_the_database(app, db, call):
    skipped, discarded = app.batch([{"handler": "h", "max_attempts": 1}] * 2)
    worker = SqlWorker(db, ["h"])
    for id in worker.claim(2):
        worker.fail(id)
    delayed = app.dispatch("h", {"n": 1}, delay=3600)

    assert call(app, "set_payload", skipped, {"day": date(2031, 1, 2)}) is True
    assert call(app, "set_payload", delayed, None) is True
    assert call(app, "run_now", delayed) is True
    assert worker.claim(2) == [delayed] and app.get(delayed).payload == {}
    assert call(app, "skip", skipped) is call(app, "discard", discarded) is True
    assert [app.get(id).status for id in (skipped, discarded)] == ["completed", "cancelled"]
    assert app.get(call(app, "rerun", skipped)).payload == {"day": "2031-01-02"}

    assert [call(app, name, delayed) for name in ("run_now", "skip", "discard")] == [False] * 3
    assert call(app, "set_payload", 99, {}) is False
    with pytest.raises(InvalidInput, match="processing"):
        call(app, "rerun", delayed)


def test_a_schedule_is_run_paused_and_resumed(app, call):
    app.add_schedule("s", "h", every=3600)
    assert app.get(call(app, "run_schedule", "s")).handler == "h"
    for name, is_paused in [("pause_schedule", True), ("resume_schedule", False)]:
        assert [call(app, name, "s") for _ in range(2)] == [True, False]
        assert app.schedules()[0].is_paused is is_paused


@pytest.mark.parametrize("is_for_one_app", [True, False])
def test_the_fake_records_repairs(call, is_for_one_app):
    with Queuety("host=/nonexistent") as app, fake(app if is_for_one_app else None) as recorded:
        id = app.dispatch("h")
        assert call(app, "set_payload", id, {"days": (date(2031, 1, 2),)}) is True
        assert [call(app, name, id) for name in ("run_now", "skip", "discard")] == [True] * 3
        assert call(app, "rerun", id) not in (id, app.dispatch("h"))
        assert call(app, "run_schedule", "s") == 4
        assert call(app, "pause_schedule", "s") is call(app, "resume_schedule", "s") is True
        for name, *arguments in [("skip", "7"), ("set_payload", id, object())]:
            with pytest.raises(InvalidInput):
                call(app, name, *arguments)
    assert [astuple(action) for action in recorded.actions] == [
        ("set_payload", id, {"days": ["2031-01-02"]}),
        *((name, id, None) for name in ("run_now", "skip", "discard", "rerun")),
        *((f"{verb}_schedule", "s", None) for verb in ("run", "pause", "resume")),
    ]
