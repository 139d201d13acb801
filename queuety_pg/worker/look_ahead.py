"""How many jobs to claim beyond the free slots.

As many as the worker has just shown that it gets through in a moment, and none unless they were
quick. So one setting suits both a million no-ops and eight ten-minute jobs.
"""

from collections import deque

from queuety_pg.attempt import Attempt

MOST_PER_CLAIM = 1000
_MOMENT = 0.05
_QUICK = 0.02


class LookAhead:
    def __init__(self) -> None:
        self._finished: deque[tuple[float, int]] = deque()
        self._moment = _MOMENT

    def note_finished(self, attempts: list[Attempt], now: float) -> None:
        if sum([attempt.seconds for attempt in attempts]) <= _QUICK * len(attempts):
            self._finished.append((now, len(attempts)))
        else:
            self.reset()

    def note_round_trip(self, seconds: float) -> None:
        """A distant or busy database needs a longer moment, to feed the slots between replies."""
        self._moment = min(max(_MOMENT, 2.5 * seconds), 0.5)

    def reset(self) -> None:
        self._finished.clear()

    def size(self, now: float) -> int:
        while self._finished and self._finished[0][0] < now - self._moment:
            self._finished.popleft()
        # Two claims: one being worked on while the next is fetched.
        return min(sum([count for _, count in self._finished]), 2 * MOST_PER_CLAIM)

    def has_waited_too_long(self, attempt: Attempt, now: float) -> bool:
        return now - attempt.claimed_at > 2 * self._moment
