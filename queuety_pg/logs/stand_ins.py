"""Light copies of exceptions, for records that have to wait for their turn to be written.

The real exception keeps its frames alive, and with them the job's payload and local variables.
"""

import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, TracebackType

from queuety_pg.logs.stacks import StackCache

_MOST_FRAMES = 50
_LONGEST_MESSAGE = 8_000


def stand_in(error: BaseException, message: str | None) -> BaseException:
    """It has the type, message and stack of `error`, but no attributes, variables or cause."""
    if message is None:
        message = "".join(traceback.format_exception_only(error)).partition(": ")[2].rstrip("\n")
    copy = _with_message(type(error), message[:_LONGEST_MESSAGE])
    return copy.with_traceback(_copies.get(error.__traceback__))


def _with_message(cls: type[BaseException], message: str) -> BaseException:
    with suppress(Exception):
        copy = cls.__new__(cls)
        copy.args = (message,)
        if str(copy) == message:
            return copy
    # This class makes its message from other things, so one of the same name takes its place.
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__}
    namesake: type[Exception] = type(cls.__name__, (Exception,), names)
    return namesake(message)


def _without_variables(original: TracebackType | None) -> TracebackType | None:
    copy = None
    for frame, line in reversed(list(traceback.walk_tb(original))[-_MOST_FRAMES:]):
        code = _empty.__code__.replace(
            co_filename=frame.f_code.co_filename, co_name=frame.f_code.co_name
        )
        # Only the interpreter makes frames, and a generator's refers to no caller.
        empty_frame = FunctionType(code, frame.f_globals)().gi_frame
        copy = TracebackType(copy, empty_frame, -1, line or 0)
    return copy


def _empty() -> Iterator[None]:
    yield


_copies = StackCache(_without_variables)
