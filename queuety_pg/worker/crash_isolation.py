"""Reruns the jobs that were running when a process died, so as to find the one that killed it.

Such jobs are called suspects, and they start one after another. One that has been a suspect twice,
or is on its last attempt, has the whole process to itself, because the database buries a job for a
crash only if nothing ran beside it.
"""

from collections import deque

from queuety_pg.running.attempt import Attempt

_HEAD_START = 0.4  # a suspect that has run for this long no longer holds up the next


def _must_run_alone(attempt: Attempt) -> bool:
    return attempt.crashes > 1 or attempt.is_last


class CrashIsolation:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._suspects: deque[Attempt] = deque()
        self._latest: Attempt | None = None  # the suspect that started last
        self._latest_at = 0.0
        self._solo: Attempt | None = None  # the suspect that must run alone
        self._has_solo_started = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._suspects) or (self._solo is not None and not self._has_solo_started)

    @property
    def forbids_claims(self) -> bool:
        return self._solo is not None

    def admit(self, suspects: list[Attempt]) -> list[Attempt]:
        """Returns those that it has no room for."""
        refused = []
        for attempt in suspects:
            if _must_run_alone(attempt) and self._solo is None:
                self._solo, self._has_solo_started = attempt, False
            elif not _must_run_alone(attempt) and len(self._suspects) < self._capacity:
                self._suspects.append(attempt)
            else:
                refused.append(attempt)
        return refused

    def take_next(self, held: set[Attempt], now: float) -> list[Attempt]:
        """The suspect that may start now, if any. `held` is every job not yet reported."""
        if self._suspects and (self._latest not in held or now - self._latest_at > _HEAD_START):
            self._latest, self._latest_at = self._suspects.popleft(), now
            return [self._latest]
        if self._solo not in held:
            self._solo = None
        elif not self._has_solo_started and len(held) == 1:
            self._has_solo_started = True
            return list(held)
        return []

    def take_waiting(self) -> list[Attempt]:
        """Gives up all that have not started."""
        waiting = list(self._suspects)
        self._suspects.clear()
        if self._solo is not None and not self._has_solo_started:
            waiting.append(self._solo)
            self._solo = None
        return waiting
