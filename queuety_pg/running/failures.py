"""Exceptions, described so that the database can store them whatever they hold."""

import traceback
from collections.abc import Iterable
from pathlib import Path

from queuety_pg.values.payloads import clean_text

_MESSAGE_LIMIT = 8_000
_TRACEBACK_LIMIT = 40_000
_PLUMBING = tuple(f"{Path(__file__).parents[1] / folder}/" for folder in ("running", "worker"))


def describe(error: BaseException, stack: Iterable[traceback.FrameSummary] = ()) -> dict[str, str]:
    """`stack` is where the job stood, for an error that it did not raise itself."""
    try:
        message = str(error)
    except BaseException:
        message = "(its __str__ raised an exception)"
    try:
        summary = traceback.TracebackException.from_exception(error, compact=True)
        frames = [frame for frame in stack or summary.stack if not _is_plumbing(frame)]
        summary.stack = traceback.StackSummary.from_list(frames)
        text = "".join(clean_text(part, _MESSAGE_LIMIT) for part in summary.format())
    except BaseException:
        text = "(the traceback could not be formatted)"
    return {
        "type": clean_text(type(error).__name__, 200),
        "message": clean_text(message, _MESSAGE_LIMIT),
        "traceback": clean_text(text, _TRACEBACK_LIMIT),
    }


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_PLUMBING) or frame.filename.endswith("/threading.py")
