"""Remembers what was worked out from a traceback, for others that pass through the same places."""

from collections.abc import Callable
from types import CodeType, TracebackType
from typing import Generic, TypeVar

T = TypeVar("T")

_MOST_STACKS = 200
_MOST_FRAMES = 100


class StackCache(Generic[T]):
    """It keeps no frame alive. It takes no lock, since a job's thread may be interrupted."""

    def __init__(self, compute: Callable[[TracebackType | None], T]) -> None:
        self._compute = compute
        self._known: dict[tuple[int, ...], tuple[T, list[CodeType]]] = {}

    def get(self, stack: TracebackType | None) -> T:
        places: list[int] = []
        codes = []
        step = stack
        while step is not None:
            # Code objects of different files can be equal, so they are told apart by identity.
            # The entry holds on to them, which keeps their ids from being used again.
            codes.append(code := step.tb_frame.f_code)
            places += (id(code), step.tb_lasti, step.tb_lineno)
            step = step.tb_next
        if known := self._known.get(key := tuple(places)):
            return known[0]
        value = self._compute(stack)
        if len(codes) <= _MOST_FRAMES:
            if len(self._known) >= _MOST_STACKS:
                self._known.clear()
            self._known[key] = (value, codes)
        return value
