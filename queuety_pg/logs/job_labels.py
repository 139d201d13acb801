"""Gives the records that a job's code logs its `job_id`, `handler` and `attempt`.

The logging module has no hook for this. A filter serves one logger or handler, and misses those
that are set up later. A record factory runs before `extra` is applied, which then raises KeyError
for these names. So this wraps `Logger.handle`, which gets each finished record on the thread that
logs it, before any filter, handler or queue does.
"""

import functools
import logging
import os
from collections.abc import Callable

LABELS = ("job_id", "handler", "attempt")

Labels = tuple[int, str, int]
Source = Callable[[], Labels | None]

_sources: list[Source] = []


def label_records_from(source: Source) -> None:
    """`source` says which job the calling code works for, if it knows of one."""
    if source not in _sources:
        _sources.append(source)
        _wrap_handle()


@functools.cache
def _wrap_handle() -> None:
    original = logging.Logger.handle

    @functools.wraps(original)
    def handle(self: logging.Logger, record: logging.LogRecord) -> None:
        for source in _sources:
            if labels := source():
                for name, value in zip(LABELS, labels, strict=True):
                    vars(record).setdefault(name, value)
                break
        original(self, record)

    logging.Logger.handle = handle  # type: ignore[method-assign]


# A pool's process goes on to serve other jobs, and never learns that this one has ended.
if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_sources.clear)
