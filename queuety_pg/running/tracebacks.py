"""Tracebacks as the standard library words them, without the worker's own frames.

Formatting one reads and parses source files, which takes far longer than a quick job does. Jobs
that fail in numbers do so at the same few places, so the text of each stack is kept.
"""

import sys
import traceback
from collections.abc import Iterable
from pathlib import Path

from queuety_pg.logs.stacks import StackCache

_PLUMBING = tuple(f"{Path(__file__).parents[1] / folder}/" for folder in ("running", "worker"))
_HEADING = "Traceback (most recent call last):\n"
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"
_LONGEST_CHAIN = 20
# Python prints more than a type and a message for these. From 3.12, it suggests similar names.
_ELABORATE: tuple[type[BaseException], ...] = (SyntaxError, BaseExceptionGroup)
if sys.version_info >= (3, 12):
    _ELABORATE += (NameError, AttributeError, ImportError)


def format_traceback(
    error: BaseException, stack: Iterable[traceback.FrameSummary] = ()
) -> list[str]:
    """The text, in parts. `stack` takes the place of the error's own."""
    if not stack and (parts := _from_known_stacks(error)):
        return parts
    summary = traceback.TracebackException.from_exception(error, compact=True)
    summary.stack = _without_plumbing(stack or summary.stack)
    return list(summary.format())


def _from_known_stacks(error: BaseException) -> list[str] | None:
    """None for an error that is better left to the standard library."""
    parts: list[str] = []
    stacks = _own_stacks
    for _ in range(_LONGEST_CHAIN):  # a chain may be a circle
        if isinstance(error, _ELABORATE) or hasattr(error, "__notes__"):
            return None
        try:
            parts[:0] = (*stacks.get(error.__traceback__), _last_line(error))
        except Exception:  # from its __str__
            return None
        if error.__cause__ is not None:
            error, link = error.__cause__, _CAUSE
        elif error.__context__ is not None and not error.__suppress_context__:
            error, link = error.__context__, _CONTEXT
        else:
            return parts
        parts.insert(0, link)
        stacks = _whole_stacks
    return None


def _last_line(error: BaseException) -> str:
    module, name, message = type(error).__module__, type(error).__qualname__, str(error)
    if module not in ("__main__", "builtins"):
        name = f"{module}.{name}"
    return f"{name}: {message}\n" if message else f"{name}\n"


def _without_plumbing(frames: Iterable[traceback.FrameSummary]) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([frame for frame in frames if not _is_plumbing(frame)])


def _is_plumbing(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith(_PLUMBING) or frame.filename.endswith("/threading.py")


def _format(stack: traceback.StackSummary) -> list[str]:
    return [_HEADING, *stack.format()] if stack else []


_own_stacks = StackCache(lambda stack: _format(_without_plumbing(traceback.extract_tb(stack))))
_whole_stacks = StackCache(lambda stack: _format(traceback.extract_tb(stack)))
