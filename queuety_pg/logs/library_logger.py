"""The logger that the library writes to. It hands each record to the one that apps configure."""

import logging
import traceback
from collections.abc import Mapping
from typing import Any

from queuety_pg.logs import background
from queuety_pg.logs.text import printable, quoted

public_logger = logging.getLogger("queuety_pg")


class _LibraryLogger(logging.Logger):
    """By default, dictConfig and fileConfig disable every logger that they find. They cannot find
    this one, which takes the public logger's level, filters and handlers but not that flag.

    A record's `extra` may give the `traceback` and `error_message` of its exception, as text.
    """

    def isEnabledFor(self, level: int) -> bool:
        # The usual method takes the logging module's lock, which a blocked thread may hold.
        return level >= public_logger.getEffectiveLevel() and level > self.manager.disable

    def makeRecord(
        self,
        name: str,
        level: int,
        fn: str,
        lno: int,
        msg: object,
        args: Any,
        exc_info: Any,
        func: str | None = None,
        extra: Mapping[str, object] | None = None,
        sinfo: str | None = None,
    ) -> logging.LogRecord:
        """The usual method raises if the app's record factory has set a name that is in `extra`."""
        record = super().makeRecord(name, level, fn, lno, msg, args, exc_info, func, None, sinfo)
        vars(record).update(extra or {})
        return record

    def handle(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), None
        if record.exc_info:
            text = getattr(record, "traceback", None) or _format(record.exc_info[1])
            record.exc_text = quoted(text)  # formatters print this, once it is set
        if background.is_on():
            background.submit(record, _deliver)
        else:
            _deliver(record)


def _format(error: BaseException | None) -> str:
    return "".join(traceback.format_exception(error))


def _deliver(record: logging.LogRecord) -> None:
    if verdict := public_logger.filter(record):
        # From Python 3.12, a filter may return a record to use instead.
        public_logger.callHandlers(verdict if isinstance(verdict, logging.LogRecord) else record)


logger: logging.Logger = _LibraryLogger(public_logger.name)
