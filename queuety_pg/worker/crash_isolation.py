"""Reruns the jobs that were running when a process died, so as to find the one that killed it.

Such jobs are called suspects, and they start one after another. One that has been a suspect twice,
or is on its last attempt, must have a process to itself, because the database buries a job for a
crash only if nothing ran beside it. Where it can, a worker keeps the claim of such a job and asks
its supervisor for another process, which takes the claim over. Other jobs then keep starting.
"""

from collections import deque
from collections.abc import Collection

import msgspec

from queuety_pg.running.attempt import Attempt

_HEAD_START = 0.4  # a suspect that has run for this long no longer holds up the next
# A process that must empty itself stops claiming for a second in every ten. That is enough for
# quick jobs to end, and it does not keep the other slots idle for the sake of a long one.
_PAUSE, _PAUSE_INTERVAL = 1.0, 10.0
_MOST_WAITING_HERE = 100


def _must_run_alone(attempt: Attempt) -> bool:
    return attempt.crashes > 1 or attempt.is_last  # as in queuety.adopt_suspect


class CrashIsolation:
    def __init__(self, capacity: int, has_other_process: bool = False) -> None:
        self._capacity = capacity
        self._has_other_process = has_other_process
        self._suspects: deque[Attempt] = deque()
        self._latest: Attempt | None = None  # the suspect that started last
        self._latest_at = 0.0
        self.set_aside: list[Attempt] = []  # must run alone and have not started; they take no slot
        self._set_aside_at = 0.0
        self._solo: Attempt | None = None  # the one that has this process to itself

    @property
    def is_waiting(self) -> bool:
        """Whether a suspect is yet to start in this process."""
        return bool(self._suspects) or (bool(self.set_aside) and not self._has_other_process)

    @property
    def for_other_process(self) -> int:
        return len(self.set_aside) if self._has_other_process else 0

    def forbids_claims(self, now: float) -> bool:
        if not self.set_aside or self._has_other_process:
            return self._solo is not None
        return (
            self._solo is not None
            or (now - self._set_aside_at) % _PAUSE_INTERVAL < _PAUSE
            or len(self.set_aside) >= _MOST_WAITING_HERE
        )

    def admit(self, suspects: list[Attempt], now: float) -> list[Attempt]:
        """Returns those that it has no room for."""
        refused = []
        for attempt in suspects:
            if _must_run_alone(attempt):
                self._set_aside(attempt, now)
            elif len(self._suspects) < self._capacity:
                self._suspects.append(attempt)
            else:
                refused.append(attempt)
        return refused

    def _set_aside(self, attempt: Attempt, now: float) -> None:
        if not self.set_aside:
            self._set_aside_at = now
        if self._has_other_process:  # these two would keep the claim's whole reply in memory
            attempt.payload = attempt.options = msgspec.Raw(b"null")
        self.set_aside.append(attempt)

    def take_next(self, held: set[Attempt], now: float) -> list[Attempt]:
        """The suspect that may start now, if any. `held` is every job not yet reported."""
        if self._solo in held:
            return []
        self._solo = None
        if self._suspects and (self._latest not in held or now - self._latest_at > _HEAD_START):
            self._latest, self._latest_at = self._suspects.popleft(), now
            return [self._latest]
        if self.set_aside and not self._has_other_process and len(held) == len(self.set_aside):
            self._solo, self._set_aside_at = self.set_aside.pop(0), now
            return [self._solo]
        return []

    def take_waiting(self, among: Collection[Attempt] | None = None) -> list[Attempt]:
        """Gives up those that have not started."""
        taken = {a for a in (*self._suspects, *self.set_aside) if among is None or a in among}
        in_order = [a for a in (*self._suspects, *self.set_aside) if a in taken]
        self._suspects = deque(a for a in self._suspects if a not in taken)
        self.set_aside = [a for a in self.set_aside if a not in taken]
        return in_order
