"""The library's logger, and text made safe for logs and terminals."""

import json
import logging
from datetime import UTC, datetime

logger = logging.getLogger("queuety_pg")


def printable(text: str) -> str:
    """Escapes control characters, so that text cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _escape(record: logging.LogRecord) -> bool:
    record.msg, record.args = printable(record.getMessage()), None
    return True


logger.addFilter(_escape)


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
                for key in ("job_id", "handler", "queue")
                if key in vars(record)
            },
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


def configure_logging(log_format: str = "text") -> None:
    """Logs to standard error. An app's own logging set-up stands, unless JSON was asked for."""
    handler = logging.StreamHandler()
    if log_format == "json":
        handler.setFormatter(_JsonFormatter())
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(message)s",
        handlers=[handler],
        force=log_format == "json",
    )
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # we report outages ourselves, once
