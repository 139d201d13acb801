"""The two values of --log-format."""

import json
import logging
from datetime import UTC, datetime

from queuety_pg.logs.job_labels import LABELS
from queuety_pg.logs.library_logger import logger
from queuety_pg.logs.text import printable, quoted


class _TextFormatter(logging.Formatter):
    """The usual format, with a job's labels. It works out the date and time only once a second."""

    _latest = (0, "")

    def format(self, record: logging.LogRecord) -> str:
        """The record's text stays as it is, since the app's handlers get the same record."""
        first, _, rest = record.getMessage().rstrip("\n").partition("\n")
        trace = record.exc_text or (record.exc_info and self.formatException(record.exc_info))
        below = [quoted(text) for text in (rest, trace, record.stack_info) if text]
        return "\n".join([printable(f"{self._start(record)} {first}"), *below])

    def _start(self, record: logging.LogRecord) -> str:
        start, fields = f"{self.formatTime(record)} {record.levelname}", vars(record)
        # The library's own lines name their job in words.
        if record.name != logger.name and all(name in fields for name in LABELS):
            start += " [" + " ".join(f"{name}={fields[name]}" for name in LABELS) + "]"
        return start

    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        second, text = self._latest
        if second != int(record.created):
            text = super().formatTime(record, self.default_time_format)
            self._latest = (int(record.created), text)
        return f"{text},{int(record.msecs):03d}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **{
                key: vars(record)[key]
                for key in (*LABELS, "queue", "traceback")
                if key in vars(record)
            },
        }
        if record.exc_info and "traceback" not in entry:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


TEXT = _TextFormatter()
JSON = _JsonFormatter()
