"""What a job's code logs carries `job_id`, `handler` and `attempt`, and nothing else does."""

import asyncio
import json
import logging
import re
import textwrap

import pytest

from queuety_pg import Queuety
from queuety_pg.running.failure_log import log_failure
from queuety_pg.testing import drain
from tests.apps import logging_jobs
from tests.integrations.test_logging import python
from tests.unit.attempts import attempt

NAMES = ("job_id", "handler", "attempt")
NONE = (None, None, None)


def dispatch_all(app):
    """Returns the lines that they must log, as (place, job_id, handler, attempt)."""
    names = ["sync", "async", "branch", "extra", "leave", "next"]
    job = {name: (id, name) for name, id in zip(names, app.batch(names), strict=True)}
    retried = ["middleware", "the handler", "a thread with the context", "dispatch_sync"]
    return {
        ("middleware", *job["sync"], 1),
        *((place, *job["sync"], 2) for place in retried),
        *((place, *job["async"], 1) for place in ("a task", "to_thread", "astep")),
        ("a step on a bare thread", *job["branch"], 1),
        ("extra", "mine\n", "extra", None),
        ("a straggler", *NONE),
    }


def lines_in(entries, key):
    ours = [entry for entry in entries if entry[key].startswith("from ")]
    return {(entry[key].removeprefix("from "), *map(entry.get, NAMES)) for entry in ours}


def test_a_worker_writes_them_as_json(app, db, flush):
    expected, bare = dispatch_all(app), app.dispatch("bare")
    app.dispatch("tests.apps.logging_jobs.Doomed")
    log = flush("logging_jobs", "--log-format", "json", "--concurrency", 1).log
    entries = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    [hook] = db.rows("SELECT id, handler FROM queuety.history WHERE options ? 'hook_for'")
    expected |= {(place, bare, "bare", 1) for place in ("a bare thread", "a pool")}
    expected |= {("a hook", *hook, 1), ("a forked process", *NONE)}
    assert lines_in(entries, "message") == expected

    own = [entry for entry in entries if entry["logger"] == "queuety_pg"]
    assert [entry["attempt"] for entry in own if "failed attempt" in entry["message"]] == [1, 1]
    assert all(f"job {e['job_id']} " in e["message"] for e in own if "job_id" in e)


def test_a_worker_writes_them_as_text(app, flush):
    inline, _, failing = app.batch(["inline", "extra", {"handler": "sync", "max_attempts": 1}])
    log = flush("logging_jobs").log
    assert f" WARNING [job_id={inline} handler=inline attempt=1] from dispatch_sync\n" in log
    assert " WARNING [job_id=mine\\n handler=extra attempt=None] from extra\n" in log
    assert re.search(rf"^[\d :,-]+ ERROR job {failing} \(sync\) failed", log, re.MULTILINE)


@pytest.mark.parametrize("runner", ["drain", "drain with timeouts", "embedded worker"])
def test_records_have_them_in_the_apps_own_process(app, db, caplog, runner):
    async def work():
        async with own.worker(concurrency=1):
            while db.value("SELECT count(*) FROM queuety.job"):
                await asyncio.sleep(0.01)
                logging_jobs.say("the host")

    with Queuety(db.dsn, retry_backoff=[0]) as own:
        for handler in logging_jobs.app.internals.registry.handlers().values():
            if "." not in handler.name:
                middleware = [logging_jobs.middleware] if handler.name == "sync" else []
                own.register(handler.name, handler.function, middleware=middleware)
        expected = dispatch_all(own)
        if runner == "embedded worker":
            asyncio.run(asyncio.wait_for(work(), 40))
        else:
            drain(own, timeouts=runner != "drain", raise_errors=False)
    logging_jobs.say("the host")
    assert lines_in(map(vars, caplog.records), "message") == expected | {("the host", *NONE)}


def test_they_reach_any_logging_set_up():
    program = """
        import logging, logging.config, logging.handlers, queue, sys
        from queuety_pg import Queuety

        class OwnLogger(logging.Logger):
            def makeRecord(self, name, level, path, line, message, args, exc_info, *rest):
                return logging.getLogRecordFactory()(name, level, path, line, message, args, None)

        def own_factory(*arguments, **keywords):
            record = logging.LogRecord(*arguments, **keywords)
            record.region = "eu"
            return record

        def log_everywhere(payload=None):
            for name in ("own", "queued"):
                logging.getLogger(name).warning(name)

        app = Queuety("unused")
        app.register("h", log_everywhere)
        app.register("first", lambda payload: None)
        app.dispatch_sync("first")

        logging.setLogRecordFactory(own_factory)
        logging.setLoggerClass(OwnLogger)
        logging.config.dictConfig({
            "version": 1,
            "formatters": {"f": {
                "()": "logging.Formatter",
                "fmt": "%(message)s %(region)s %(job_id)s %(handler)s %(attempt)s",
                "defaults": {"job_id": "-", "handler": "-", "attempt": "-"}}},
            "handlers": {"out": {
                "class": "logging.StreamHandler", "formatter": "f", "stream": "ext://sys.stdout"}},
            "loggers": {"own": {"handlers": ["out"], "propagate": False}},
        })
        waiting = queue.Queue()
        logging.getLogger("queued").addHandler(logging.handlers.QueueHandler(waiting))
        app.dispatch_sync("h")
        log_everywhere()
        listener = logging.handlers.QueueListener(waiting, *logging.getLogger("own").handlers)
        listener.start()
        listener.stop()
    """
    done = python("-c", textwrap.dedent(program))
    assert (done.stdout.splitlines(), done.stderr) == (
        ["own eu 0 h 1", "own eu - - -", "queued eu 0 h 1", "queued eu - - -"],
        "",
    )


def test_the_librarys_lines_get_past_a_record_factory_that_sets_these_names(caplog):
    def factory(*arguments, **keywords):
        record = usual(*arguments, **keywords)
        record.job_id = record.attempt = "-"
        return record

    usual = logging.getLogRecordFactory()
    logging.setLogRecordFactory(factory)
    try:
        log_failure(failed := attempt(error=ValueError(), number=2))
    finally:
        logging.setLogRecordFactory(usual)
    assert [(record.job_id, record.attempt) for record in caplog.records] == [(failed.id, 2)]


def test_a_django_tasks_lines_have_them(dsn):
    program = f"""
        import logging, django
        from django.conf import settings
        from psycopg.conninfo import conninfo_to_dict

        options = conninfo_to_dict({dsn!r})
        settings.configure(
            INSTALLED_APPS=["queuety_pg.contrib.django"],
            DATABASES={{"default": {{"ENGINE": "django.db.backends.postgresql",
                "NAME": options.pop("dbname"), "OPTIONS": options}}}},
            TASKS={{"default": {{"BACKEND": "queuety_pg.contrib.django.backend.QueuetyBackend"}}}})
        django.setup()
        from queuety_pg.contrib.django import app
        from queuety_pg.testing import drain
        from tests.apps.logging_tasks import in_a_coroutine, on_a_thread

        logging.basicConfig(format="%(job_id)s %(handler)s %(attempt)s %(message)s")
        on_a_thread.enqueue(), in_a_coroutine.enqueue()
        drain(app)
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("QUEUETY_DSN")
        lines = python("-c", textwrap.dedent(program)).stderr.splitlines()
    assert [line for line in lines if "hello" in line] == [
        "1 tests.apps.logging_tasks.on_a_thread 1 hello",
        "2 tests.apps.logging_tasks.in_a_coroutine 1 hello",
    ], lines
