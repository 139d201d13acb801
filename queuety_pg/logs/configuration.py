"""Where a worker's lines go: to the app's handlers if it has any, and else to standard error."""

import logging
import select
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from queuety_pg.logs import background, formats
from queuety_pg.logs.library_logger import logger, public_logger

# Processes share a pipe, which keeps only writes up to this size from being mixed with each other.
_ATOMIC_WRITE = getattr(select, "PIPE_BUF", 512)

_Handlers = list[tuple[logging.Logger, logging.Handler]]


class _DefaultHandler(logging.Handler):
    """Writes to standard error what no handler of the app's takes, whenever the app added that."""

    lock: "threading.RLock"

    def __init__(self) -> None:
        super().__init__()
        self._gathered: list[str] = []  # only the writer's thread uses these two
        self._gathered_bytes = 0

    def emit(self, record: logging.LogRecord) -> None:
        try:
            others = _other_handlers(record.name)
            if not (others and self._is_written_elsewhere(record, others)):
                line = self.format(record) + "\n"
                # A line that waited could be overtaken by another handler's, or stall behind it.
                if not others and background.do_when_idle(self._write_gathered):
                    self._gather(line)
                else:
                    self._write(line)
        except Exception:
            self.handleError(record)

    def _gather(self, line: str) -> None:
        """After each write, a thread has to wait for the GIL. So a run of lines goes as one."""
        size = len(line.encode(errors="backslashreplace"))
        if self._gathered_bytes + size > _ATOMIC_WRITE:
            self._write_gathered()
        self._gathered.append(line)
        self._gathered_bytes += size

    def _write_gathered(self) -> None:
        lines, self._gathered, self._gathered_bytes = self._gathered, [], 0
        if lines:
            self._write("".join(lines))

    def _write(self, text: str) -> None:
        with self.lock:
            sys.stderr.write(text)
            sys.stderr.flush()

    def _is_written_elsewhere(self, record: logging.LogRecord, others: _Handlers) -> bool:
        for owner, handler in others:
            # Elsewhere a handler may do no more than Django's, which mails errors to nobody.
            takes_over = self.formatter is formats.TEXT and owner in (logging.root, public_logger)
            is_taken = takes_over or _is_console(handler)
            if is_taken and record.levelno >= handler.level and handler.filter(record):
                return True
        return False

    def flush(self) -> None:
        background.flush_logs()

    def acquire(self) -> None:
        """logging.shutdown() calls this before flush(), and the writer needs the lock meanwhile."""

    def release(self) -> None:
        """There is nothing to release."""


def _other_handlers(name: str) -> _Handlers:
    """The app's handlers that get a record of this name, with their loggers."""
    found = []
    owner: logging.Logger | None
    owner = public_logger if name == public_logger.name else logging.getLogger(name)
    while owner:
        for handler in owner.handlers:
            if not isinstance(handler, (_DefaultHandler, logging.NullHandler)):
                found.append((owner, handler))
        owner = owner.parent if owner.propagate else None
    return found


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr)


def configure_logging(log_format: str = "text") -> None:
    """For a process that is ours, once the app is imported. The app's own set-up stands, except
    that JSON replaces the root logger's handlers."""
    handler = _DefaultHandler()
    handler.setFormatter(formats.JSON if log_format == "json" else formats.TEXT)
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=log_format == "json")
    logging.lastResort = handler  # for when the app empties the root logger later
    if public_logger.level == logging.NOTSET:
        public_logger.setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # we report outages ourselves, once
    background.start(_say_dropped, is_for_process=True)


def log_in_background() -> None:
    """For a thread of ours in the app's process. From now on, it never waits for the log."""
    background.start(_say_dropped, is_for_process=False)


def _say_dropped(count: int) -> None:
    logger.error("%d log line(s) were dropped, since writing the log was blocked or slow", count)


@contextmanager
def hooks_may_set_up_logging() -> Iterator[None]:
    """Goes around the start-up hooks, since basicConfig does nothing if the root has a handler."""
    root, ours = logging.root, logging.lastResort
    assert isinstance(ours, _DefaultHandler)
    root.removeHandler(ours)
    earlier = list(root.handlers)
    try:
        yield
    finally:
        is_json = ours.formatter is formats.JSON
        for handler in list(root.handlers):
            if handler not in earlier and _is_console(handler) and (is_json or _is_bare(handler)):
                root.removeHandler(handler)
        if is_json or not root.handlers:
            root.addHandler(ours)


def _is_bare(handler: logging.Handler) -> bool:
    """Whether it is the one that a call such as logging.info() adds to an empty root logger."""
    return getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT
