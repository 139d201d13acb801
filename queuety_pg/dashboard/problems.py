"""Errors in words for a page."""

from queuety_pg.logs import logger, printable
from queuety_pg.values.errors import DatabaseUnavailable, TransientError


def is_outage(error: Exception) -> bool:
    return isinstance(error, DatabaseUnavailable) and not isinstance(error, TransientError)


def why_it_failed(error: Exception) -> str:
    """The end of a sentence about an action. The driver's account of an outage is too long for a
    notice, so it goes to the log."""
    if is_outage(error):
        logger.warning("dashboard: %s", printable(str(error)))
        return "the database is unavailable. The dashboard's log has the details."
    text = str(error)
    return text if text.endswith((".", "?")) else text + "."
