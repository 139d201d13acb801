"""Tells cheaply that no program can have started lately, so that /proc need not be searched.

Linux gives out process ids in rising order, and publishes the latest. A program that started after
some moment therefore has an id above the one that was the latest then.
"""

import ctypes
import os
import time
from contextlib import suppress
from functools import cached_property

_LATEST_ID = "/proc/sys/kernel/ns_last_pid"
_READING_INTERVAL = 0.02
_OLDEST_READING = 1.0  # ids start over at a limit, but cannot come full circle as quickly as this
_MOST_READINGS = int(_OLDEST_READING / _READING_INTERVAL)
_MOST_TO_CHECK = 500

# Unlike os.pread, this keeps the GIL. Passing that around the slots takes longer than the call.
_pread = ctypes.PyDLL(None).pread
_SIZE, _OFFSET = ctypes.c_size_t(15), ctypes.c_long(0)
_Text = ctypes.c_char * 16


class ProcessIds:
    def __init__(self) -> None:
        self._readings: tuple[tuple[float, int], ...] = ()  # when, and the id; the newest first

    def may_have_started_since(self, moment: float) -> bool:
        """False only if no process of our session began after that time of the monotonic clock."""
        if not (latest := self._read_latest()):
            return True
        now, readings = time.monotonic(), self._readings
        if not readings or now - readings[0][0] > _READING_INTERVAL:
            self._readings = ((now, latest), *readings[:_MOST_READINGS])
        for read_at, earlier in readings:
            if read_at < moment:
                is_usable = (
                    now - read_at < _OLDEST_READING and 0 <= latest - earlier < _MOST_TO_CHECK
                )
                return not is_usable or any(map(_is_in_our_session, range(earlier + 1, latest + 1)))
        return True

    def _read_latest(self) -> int | None:
        text = _Text()
        if self._descriptor is None or _pread(self._descriptor, text, _SIZE, _OFFSET) <= 0:
            return None
        digits = text.value.strip()
        return int(digits) if digits.isdigit() else None

    @cached_property
    def _descriptor(self) -> int | None:
        with suppress(OSError):  # other systems, and some sandboxes, have no such file
            return os.open(_LATEST_ID, os.O_RDONLY)
        return None


def _is_in_our_session(pid: int) -> bool:
    try:
        return os.getsid(pid) == os.getsid(0)
    except OSError:  # it has ended
        return False
