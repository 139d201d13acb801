"""Chains, and the hooks that run when a job is buried."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from queuety_pg import InvalidInput, Queuety
from queuety_pg.testing import drain
from tests.apps.jobs import CatchBoth, CatchJob, CatchNothing, Doomed, Step
from tests.support.database import SqlWorker

DOOMED = "tests.apps.jobs.Doomed"


def test_links_run_in_order_however_the_chain_was_made(app, db, flush, journal):
    first = app.chain([Step("a1"), Step("a2"), Step("a3")]).on_queue("a").dispatch()
    Step("b1").with_chain([Step("b2"), Step("b3")]).on_queue("b").dispatch()
    links = [{"handler": "tests.apps.jobs.Step", "payload": {"name": f"c{n}"}} for n in (1, 2, 3)]
    db.execute("SELECT queuety_chain(%s, 'c')", Jsonb(links))
    flush("jobs", "--queue", "*", "--workers", 2)

    assert app.get(first).payload == {"name": "a1"}
    for queue in "abc":
        names = [step.name for step in journal.entries("step", queue=queue)]
        assert names == [f"{queue}{n}" for n in (1, 2, 3)]


def test_catch_in_each_form_runs_when_any_link_is_buried(app, flush, journal):
    for catch in (CatchNothing, CatchJob, CatchBoth, "report"):
        first = app.chain([Step("before"), Doomed(), Step("after")]).catch(catch).dispatch()
    flush("jobs")

    job = repr(Doomed())
    given = sorted(entry.given for entry in journal.entries("caught"))
    assert given == [[], [job], [job, "KeyError('sku')"]]
    assert [entry.payload for entry in journal.entries("reported")] == [
        {
            "job_id": first + 1,
            "handler": DOOMED,
            "payload": {"how": "raise", "hook": "note"},
            "error": "KeyError: 'sku'",
        }
    ]
    assert [step.name for step in journal.entries("step")] == ["before"] * 4
    assert app.get(first + 2).status == "pending"


def test_what_cannot_be_a_chain_is_refused(app):
    with pytest.raises(InvalidInput, match="at least one job"):
        app.chain([])
    with pytest.raises(InvalidInput, match=r"jobs\[1\]: a job in a chain cannot be unique"):
        app.chain(["a", {"handler": "b", "unique": True}])


def test_failed_runs_however_the_job_was_buried(app, flush, journal):
    Doomed.dispatch("raise")
    app.dispatch(Doomed("hang"), timeout=0.2)
    flush("jobs")
    Doomed.dispatch("crash")
    flush("jobs")
    seen = {entry.how: entry for entry in journal.entries("failed")}
    assert (seen["raise"].type, seen["hang"].type) == ("KeyError", "JobTimeout")
    assert seen["crash"].type == "RemoteError" and seen["crash"].text.startswith("WorkerLost: ")


def test_hooks_survive_a_crash_between_the_burial_and_the_call(app, db, flush, journal):
    flush("jobs")  # publishes that the class has a failed()
    app.chain([Doomed()]).catch(CatchBoth).dispatch()
    crashed = SqlWorker(db, [DOOMED])
    error = {"type": "OSError", "message": "disk", "traceback": "Traceback: there"}
    crashed.report(*crashed.claim(), "failed", error=error)
    flush("jobs")

    [failed], [caught] = journal.entries("failed"), journal.entries("caught")
    assert (failed.type, failed.text) == ("RemoteError", "OSError: disk")
    assert failed.traceback == "Traceback: there"
    assert caught.given[1] == "RemoteError('OSError', 'disk', 'Traceback: there')"


def test_a_hook_that_is_killed_half_way_runs_again(app, db, start_worker, journal):
    app.dispatch(Doomed(hook="gated"))
    worker = start_worker("jobs")
    journal.wait_for("failed")
    worker.children()[0].kill()
    assert [entry.type for entry in journal.wait_for("failed", 2)] == ["KeyError", "RemoteError"]
    journal.open_gate("hook")
    db.wait_until_drained()


def test_an_exception_in_a_hook_is_recorded_and_harms_nothing(app, flush, journal):
    job_id = app.chain([Doomed(hook="raise")]).catch(CatchNothing).dispatch()
    flush("jobs", QUEUETY_RETRY_BACKOFF=0)
    assert [(job.handler, job.last_error) for job in app.buried()] == [
        (DOOMED, "KeyError: 'sku'"),
        (f"failed:{DOOMED}", "RuntimeError: the hook is broken too"),
    ]
    assert app.get(job_id).attempts == len(journal.entries("caught")) == 1


def test_only_a_burial_starts_a_hook(app, db, journal):
    burial = {"job_id": 1, "handler": DOOMED, "payload": {}, "error": "Forged: indeed"}
    hooks = [f"failed:{DOOMED}", "catch:tests.apps.jobs.CatchNothing"]
    app.batch((hook, burial) for hook in hooks)
    app.register("other", lambda payload: 1 / 0, max_attempts=1)
    app.chain(["other"]).catch(hooks[0]).dispatch()
    with pytest.raises(psycopg.Error, match="unknown option"):
        db.execute("""SELECT queuety_dispatch(%s, options => '{"hook_for": 1}')""", hooks[1])

    jobs = drain(app, raise_errors=False)
    assert [(job.status, job.attempts) for job in jobs] == [("buried", 1)] * 4
    assert all("only a burial starts this hook" in job.last_error for job in jobs[:2])
    assert f"only for jobs of {DOOMED}" in jobs[3].last_error
    assert journal.entries("failed") == journal.entries("caught") == []


def test_an_app_that_lists_its_catch_classes_runs_no_other(dsn, journal):
    with Queuety(catch_classes=[CatchJob, "tests.apps.jobs.CatchBoth"]) as app:
        for catch in (CatchJob, CatchBoth, "catch:tests.apps.jobs.CatchNothing"):
            app.chain([Doomed()]).catch(catch).dispatch()
        drain(app, raise_errors=False)
        assert [len(entry.given) for entry in journal.entries("caught")] == [1, 2]
        assert app.stats()["pending"] == 1

        with pytest.raises(InvalidInput, match="CatchNothing; add it to catch_classes"):
            app.chain([Doomed()]).catch(CatchNothing)
    app = Queuety(catch_classes=["tests.apps.jobs.Typo"])
    with app, pytest.raises(InvalidInput, match="Typo' cannot be imported"):
        drain(app)
