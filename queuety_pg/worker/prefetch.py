"""How many jobs to claim beyond the free slots.

The answer is as many as the worker finished in the last 50 ms or so, and none unless those were
quick. The same settings therefore suit both a million no-ops and eight ten-minute jobs.
"""

from collections import deque

from queuety_pg.running.attempt import Attempt

MOST_PER_CLAIM = 1000
_SHORTEST_PERIOD, _LONGEST_PERIOD = 0.05, 0.5
_QUICK = 0.02  # seconds, on average
_LARGE_CLAIM = 1024 * 1024
_SHORTEST_PROMISE, _LONGEST_PROMISE = 0.25, 5.0
_PAUSE_IN_PROMISES = 2.0
_SMALL_CLAIM = 100
_LONGEST_LINGER = 0.01
_THREADS_WAKE_IN = 0.0005


class Prefetch:
    def __init__(self) -> None:
        self._finished: deque[tuple[float, int]] = deque()  # when, and how many
        self.period = _SHORTEST_PERIOD
        self._round_trip = self._job_seconds = self._promises_from = 0.0
        self._claim_size = MOST_PER_CLAIM

    def note_finished(self, attempts: list[Attempt], now: float) -> None:
        self._job_seconds = sum([attempt.seconds for attempt in attempts]) / len(attempts)
        if self._job_seconds <= _QUICK:
            self._finished.append((now, len(attempts)))
        else:
            self.reset()

    def note_claimed(self, attempts: list[Attempt]) -> None:
        """The database cuts a claim of large payloads short. More claims would undo that."""
        is_large = sum([len(attempt.payload) for attempt in attempts]) > _LARGE_CLAIM
        self._claim_size = len(attempts) if is_large else MOST_PER_CLAIM

    def note_round_trip(self, seconds: float) -> None:
        """With a distant or busy database, it takes more jobs to keep the slots busy meanwhile."""
        self._round_trip = seconds
        self.period = min(max(_SHORTEST_PERIOD, 2.5 * seconds), _LONGEST_PERIOD)

    def reset(self) -> None:
        self._finished.clear()

    def size(self, now: float) -> int:
        while self._finished and self._finished[0][0] < now - self.period:
            self._finished.popleft()
        # At most two claims: one that is being worked on while the next is fetched.
        return min(sum([count for _, count in self._finished]), 2 * self._claim_size)

    def has_waited_too_long(self, attempt: Attempt, now: float) -> bool:
        return now - attempt.claimed_at > 2 * self.period

    def linger(self, claimed: int, asked: int) -> float:
        """How long the next exchange may wait for the jobs of this claim to end.

        When a limit allows only a few at a time, an exchange that reports some of them gets no more
        than those back. So jobs that are much quicker than a round trip are reported together.
        """
        is_worth_it = (
            1 < claimed < min(asked, _SMALL_CLAIM) and self._job_seconds < self._round_trip / 2
        )
        return min(2 * self._round_trip, _LONGEST_LINGER) if is_worth_it and self._finished else 0

    def suits_one_slot(self, claimed: int) -> bool:
        """Whether one thread would be done with these jobs before more could be woken."""
        return bool(self._finished) and claimed * self._job_seconds < _THREADS_WAKE_IN

    def promise(self, now: float) -> float | None:
        """Within how many seconds of a call we would start what it claims ahead, if we can say."""
        seconds = max(_SHORTEST_PROMISE, 2 * (self._round_trip + self.period))
        return seconds if now >= self._promises_from and seconds <= _LONGEST_PROMISE else None

    def note_broken_promise(self, now: float) -> None:
        """A job that is handed back has used up its rate window for nothing."""
        self._promises_from = now + _PAUSE_IN_PROMISES
