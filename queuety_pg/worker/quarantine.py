"""Jobs that were running when a process died, rerun so that the one to blame is found alone.

Suspects start one at a time. One that has been a suspect twice, or is on its last attempt, has the
whole process to itself, since the database buries a job for a crash only if nothing ran beside it.
"""

from collections import deque

from queuety_pg.attempt import Attempt

# A suspect that has lasted this long no longer holds up the next.
_HEAD_START = 0.4


def _needs_solitude(attempt: Attempt) -> bool:
    return attempt.losses > 1 or attempt.number >= attempt.max_attempts


class Quarantine:
    def __init__(self, room: int) -> None:
        self._room = room
        self._suspects: deque[Attempt] = deque()
        self._latest: Attempt | None = None
        self._latest_at = 0.0
        self._loner: Attempt | None = None
        self._has_loner_started = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._suspects) or (self._loner is not None and not self._has_loner_started)

    @property
    def forbids_claims(self) -> bool:
        return self._loner is not None

    def admit(self, suspects: list[Attempt]) -> list[Attempt]:
        """Returns those that it has no room for."""
        turned_away = []
        for attempt in suspects:
            if _needs_solitude(attempt) and self._loner is None:
                self._loner, self._has_loner_started = attempt, False
            elif not _needs_solitude(attempt) and len(self._suspects) < self._room:
                self._suspects.append(attempt)
            else:
                turned_away.append(attempt)
        return turned_away

    def let_out(self, held: set[Attempt], now: float) -> list[Attempt]:
        """The suspect that may start now, if any. `held` is every job not yet reported."""
        if self._suspects and (self._latest not in held or now - self._latest_at > _HEAD_START):
            self._latest, self._latest_at = self._suspects.popleft(), now
            return [self._latest]
        if self._loner not in held:
            self._loner = None
        elif not self._has_loner_started and len(held) == 1:
            self._has_loner_started = True
            return list(held)
        return []

    def empty(self) -> list[Attempt]:
        """Returns all that have not started."""
        waiting = list(self._suspects)
        self._suspects.clear()
        if self._loner is not None and not self._has_loner_started:
            waiting.append(self._loner)
            self._loner = None
        return waiting
