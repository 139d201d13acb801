"""Exceptions, described so that the database can store them whatever they hold."""

import traceback
from collections.abc import Iterable

from queuety_pg.running.tracebacks import format_traceback
from queuety_pg.values.payloads import clean_text

_MESSAGE_LIMIT = 8_000
_TRACEBACK_LIMIT = 40_000


def describe(error: BaseException, stack: Iterable[traceback.FrameSummary] = ()) -> dict[str, str]:
    """`stack` is where the job stood, for an error that it did not raise itself."""
    try:
        message = str(error)
    except BaseException:
        message = "(its __str__ raised an exception)"
    try:
        parts = format_traceback(error, stack)
        if len(text := "".join(parts)) > _MESSAGE_LIMIT:  # no part may crowd out the rest
            text = "".join([clean_text(part, _MESSAGE_LIMIT) for part in parts])
    except BaseException:
        text = "(the traceback could not be formatted)"
    return {
        "type": clean_text(type(error).__name__, 200),
        "message": clean_text(message, _MESSAGE_LIMIT),
        "traceback": clean_text(text, _TRACEBACK_LIMIT),
    }
