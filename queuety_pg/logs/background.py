"""The thread that writes a worker's log, so that a full pipe or a slow handler holds up no claim
or heartbeat."""

import logging
import math
import os
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from queuety_pg.logs.stand_ins import stand_in

Deliver = Callable[[logging.LogRecord], None]

_MOST_BYTES = 20 * 1024 * 1024
_RECORD_BYTES = 1000  # what a record takes up beside its text, roughly
_FLUSH_TIMEOUT = 3.0
_NOTICE_INTERVAL = 10.0
# These libraries log on our threads too.
_OTHER_LOGGERS = {name: logging.getLogger(name) for name in ("asyncio", "psycopg")}


class _Writer:
    """Submitting takes no lock, since a timeout may interrupt a job's thread at any point."""

    def __init__(self, on_dropped: Callable[[int], None]) -> None:
        self._on_dropped = on_dropped
        self._queue: SimpleQueue[tuple[Callable[[], None], int]] = SimpleQueue()
        self._waiting_bytes = 0
        self._dropped = 0
        self._noticed_at = -math.inf
        self._when_idle: Callable[[], None] | None = None
        self.thread = threading.Thread(target=self._run, name="queuety-log", daemon=True)
        self.thread.start()
        self.ident = self.thread.ident

    def submit(self, record: logging.LogRecord, deliver: Deliver) -> None:
        if self._waiting_bytes > _MOST_BYTES:
            self._dropped += 1
            return
        if self._waiting_bytes and record.exc_info and (error := record.exc_info[1]) is not None:
            copy = stand_in(error, getattr(record, "error_message", None))
            record.exc_info = (type(copy), copy, copy.__traceback__)
        # A traceback is there twice as text, and once more as frames.
        size = _RECORD_BYTES + len(record.msg) + 5 * len(record.exc_text or "")
        self._waiting_bytes += size
        self._queue.put((partial(deliver, record), size))

    def flush(self, timeout: float) -> bool:
        reached = threading.Event()
        self._queue.put((self._report_dropped, 0))
        self._queue.put((self._catch_up, 0))
        self._queue.put((reached.set, 0))
        return reached.wait(timeout)

    def put_off(self, task: Callable[[], None]) -> None:
        self._when_idle = task

    def _catch_up(self) -> None:
        task, self._when_idle = self._when_idle, None
        if task:
            task()

    def _run(self) -> None:
        while True:
            self._do(*self._queue.get())
            if self._dropped and (
                self._queue.empty() or time.monotonic() > self._noticed_at + _NOTICE_INTERVAL
            ):
                self._do(self._report_dropped, 0)
            if self._queue.empty():
                self._do(self._catch_up, 0)

    def _do(self, task: Callable[[], None], size: int) -> None:
        try:
            task()
        except BaseException:  # from a filter or a handler of the app's
            with suppress(Exception):
                traceback.print_exc()
        self._waiting_bytes -= size

    def _report_dropped(self) -> None:
        if dropped := self._dropped:
            self._dropped -= dropped
            self._noticed_at = time.monotonic()
            self._on_dropped(dropped)


_writer: _Writer | None = None
_is_on_for_process = False
_this_thread = threading.local()


def start(on_dropped: Callable[[int], None], is_for_process: bool) -> None:
    global _writer, _is_on_for_process
    if _writer is None:
        _writer = _Writer(on_dropped)
        for other in _OTHER_LOGGERS.values():
            other.addFilter(_divert)
    if is_for_process:
        _is_on_for_process = True
    else:
        _this_thread.is_on = True


def is_on() -> bool:
    """Whether this thread's records go through the writer."""
    if _writer is None or threading.get_ident() == _writer.ident:
        return False
    return _is_on_for_process or getattr(_this_thread, "is_on", False)


def submit(record: logging.LogRecord, deliver: Deliver) -> None:
    assert _writer is not None
    _writer.submit(record, deliver)


def do_when_idle(task: Callable[[], None]) -> bool:
    """Has the writer call it once no record is waiting. False on any thread but the writer's."""
    if _writer is None or threading.get_ident() != _writer.ident:
        return False
    _writer.put_off(task)
    return True


def _divert(record: logging.LogRecord) -> bool:
    if not is_on():
        return True
    record.msg, record.args = record.getMessage(), None
    if record.exc_info:  # a stand-in has no causes, so they are put in words now
        record.exc_text = logging.Formatter().formatException(record.exc_info)
    submit(record, _OTHER_LOGGERS[record.name].handle)
    return False


def flush_logs(timeout: float = _FLUSH_TIMEOUT) -> bool:
    """Waits for the queued lines to be written. False means that writing is blocked, or slow."""
    if _writer is None or threading.current_thread() is _writer.thread:
        return True
    return _writer.flush(timeout)


def _forget_writer() -> None:
    """A forked child has no such thread, and the queued lines are for its parent to write."""
    global _writer, _is_on_for_process
    _writer, _is_on_for_process = None, False


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_forget_writer)
