"""Each line is written once, however the app sets up logging, and no worker waits for it."""

import asyncio
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from queuety_pg import JobTimeout
from queuety_pg.logs import background, flush_logs, log_in_background, logger
from queuety_pg.running.failure_log import log_failure
from tests.support.processes import COMMAND, ROOT
from tests.support.waiting import PATIENCE, until
from tests.unit.attempts import attempt


def python(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, text=True, timeout=PATIENCE, **options)


def style_of(line):
    if line.startswith("{"):
        return "json" if json.loads(line)["logger"] == "queuety_pg" else line
    return "app" if line.startswith("APP ") else "text" if line[0].isdigit() else "bare"


def test_each_line_appears_once_however_and_whenever_logging_is_set_up():
    outputs = json.loads(python("-m", "tests.apps.logging_setups").stdout)
    for case, output in outputs.items():
        name, when, ours = case.split(", ")
        on_root = "app" if ours == "text" else "json"
        info, error = {
            "dictConfig": (on_root, on_root),
            "fileConfig": (on_root, on_root),
            "basicConfig": (on_root, on_root),
            "our logger": ("app", "app"),
            "our logger alone": ("app", "app"),
            "our logger at ERROR": (None, "app"),
            "a handler at ERROR": (ours, "app"),
            "logging.debug()": ("bare" if (when, ours) == ("import", "text") else ours,) * 2,
        }.get(name, (ours, ours))
        written = [(style_of(line), "an info" in line) for line in output.splitlines()]
        assert written == [(info, True)] * bool(info) + [(error, False)], case


def test_a_burial_is_an_error_with_its_exception_and_cannot_forge_a_line(caplog):
    error, timeout = ValueError("declined\nERROR forged \x1b[2J"), JobTimeout("too long")
    log_failure(attempt(error=error))
    log_failure(attempt(error=error, number=3))
    log_failure(attempt(stop_reason=timeout, number=3))
    assert [(r.levelname, r.exc_info and r.exc_info[1]) for r in caplog.records] == [
        *(("WARNING", None), ("ERROR", error), ("ERROR", timeout))
    ]
    assert "\n  | ValueError: declined\n  | ERROR forged \\x1b[2J\n" in caplog.text
    assert "\x1b[2J" not in caplog.text


class StalledHandler(logging.Handler):
    def __init__(self):
        super().__init__()
        self.may_write = threading.Event()
        self.records = []

    def emit(self, record):
        self.may_write.wait(2 * PATIENCE)
        self.records.append(record)

    def resume(self):
        self.may_write.set()
        assert flush_logs(PATIENCE)
        return self.records


@pytest.fixture
def stalled():
    handler = StalledHandler()
    logging.root.addHandler(handler)
    yield handler
    handler.resume()
    logging.root.removeHandler(handler)


def on_a_workers_thread(function):
    with ThreadPoolExecutor(1, initializer=log_in_background) as thread:
        return thread.submit(function).result(PATIENCE)


def test_what_does_not_fit_in_the_queue_is_dropped_and_counted(stalled, monkeypatch):
    monkeypatch.setattr(background, "_MOST_BYTES", 10_000)

    def log_much():
        logging.getLogger("asyncio").error("from the event loop")
        for number in range(99):
            logger.warning("line %d", number)

    on_a_workers_thread(log_much)
    assert not flush_logs(0)
    first, *lines = [record.getMessage() for record in stalled.resume()]
    [notice] = [line for line in lines if "dropped" in line]
    lines.remove(notice)
    assert first == "from the event loop"
    assert lines == [f"line {number}" for number in range(len(lines))]
    assert notice.startswith(f"{99 - len(lines)} log line(s) were dropped")


def test_an_embedded_worker_goes_on_while_a_handler_of_the_log_is_stalled(app, db, stalled):
    app.handler("fail", max_attempts=1)(lambda payload: 1 / 0)

    async def bury_one():
        async with app.worker():
            await asyncio.to_thread(db.wait_for, app.dispatch("fail"), "buried")
            assert stalled.records == []
            return await asyncio.to_thread(stalled.resume)

    [burial] = [record for record in asyncio.run(bury_one()) if record.levelname == "ERROR"]
    assert burial.exc_info[0] is ZeroDivisionError


class Picky(Exception):
    def __init__(self, document):
        self.document = document

    def __str__(self):
        return f"{len(self.document)} fields are wrong"


def test_a_waiting_record_keeps_no_variable_of_the_jobs_alive(stalled):
    def handle(make_error):
        document = {"a large one"}
        documents.append(weakref.ref(document))
        raise make_error(document)

    def bury_two():
        logger.warning("this one is being written")
        for make_error in (lambda document: ValueError("declined"), Picky):
            try:
                handle(make_error)
            except Exception as error:
                log_failure(attempt(error=error, number=3))

    documents = []
    on_a_workers_thread(bury_two)
    assert [document() for document in documents] == [None, None]
    plain, picky = (record.exc_info for record in stalled.resume()[1:])
    assert (plain[0], str(plain[1])) == (ValueError, "declined")
    assert "".join(traceback.format_exception(*picky)).endswith(
        f"in handle\n    raise make_error(document)\n{__name__}.Picky: 1 fields are wrong\n"
    )


def test_a_handler_that_raises_does_not_end_the_log(stalled, capsys):
    stalled.addFilter(lambda record: 1 / len(record.msg))
    on_a_workers_thread(lambda: (logger.warning(""), logger.warning("next")))
    assert [record.msg for record in stalled.resume()] == ["next"]
    assert "ZeroDivisionError" in capsys.readouterr().err


FORKING = """
import logging, os, sys, threading
from queuety_pg.logs import configure_logging, logger

class Late(logging.StreamHandler):
    def emit(self, record):
        if record.msg == "queued":
            has_forked.wait()
        super().emit(record)

has_forked = threading.Event()
logging.basicConfig(handlers=[Late(sys.stdout)], format="%(message)s")
configure_logging()
logger.info("queued")
logger.info("also queued")
if (child := os.fork()) == 0:
    logger.info("from the child")
    sys.exit()
os.waitpid(child, 0)
has_forked.set()
"""


def test_queued_lines_are_written_at_exit_and_not_by_a_forked_child():
    assert python("-c", FORKING).stdout == "from the child\nqueued\nalso queued\n"


def test_a_full_pipe_does_not_keep_the_process_from_exiting(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # a buffer has a lock of its own
    program = """
import logging, sys
from queuety_pg.logs import configure_logging, finish_logging, logger
logging.basicConfig()
configure_logging()
for _ in range(2000):
    logger.info("x" * 1000)
finish_logging()
sys.exit(7)
"""
    unread, pipe = os.pipe()
    with os.fdopen(unread), os.fdopen(pipe, "w") as stderr:
        assert python("-c", program, stderr=stderr).returncode == 7


def test_a_worker_whose_log_nobody_reads_keeps_its_lease_and_works(app, db, journal):
    def has_heartbeat_since(time):
        return db.value("SELECT bool_and(seen_at > %s) FROM queuety.worker", time)

    flood = app.dispatch("flood")
    command = [*COMMAND, "work", "--app", "tests.apps.noisy:app", "--stale-timeout", "5"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert worker.stderr.readline().startswith("APP serving")
            assert worker.stderr.read(5) == "APP x"  # the job now holds the handler's lock
            buried = db.wait_for(app.dispatch("fail"), "buried")
            worker.send_signal(signal.SIGTERM)  # which the supervisor logs
            for _ in range(2):
                now = db.value("SELECT clock_timestamp()")
                until(lambda: has_heartbeat_since(now))  # noqa: B023
            log = worker.communicate(timeout=PATIENCE)[1]
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in [*psutil.Process(worker.pid).children(True), worker]:
                    process.kill()

    assert (worker.returncode, db.job(flood).status) == (0, "completed")
    assert len(journal.entries("flooding")) == 1
    assert log.count(f"APP job {buried.id} (fail) failed attempt 1 of 1, and is buried") == 1
    assert log.count("APP stopping") == 1
    assert "in fail\n" in log and "\nAPP forged" not in log and "\x1b" not in log


def test_an_app_that_fails_to_load_in_a_worker_process_is_logged_once(cli):
    flags = ["--app", "tests.apps.noisy:app", "--log-format", "json"]
    *lines, last = cli("flush", *flags, status=1, NOISY_BREAKS="yes").stderr.splitlines()
    [failure] = [entry for entry in map(json.loads, lines) if "traceback" in entry]
    assert "only the supervisor can import this" in failure["traceback"]
    assert last.startswith("Error: a worker process could not start")
