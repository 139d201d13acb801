"""The jobs that a worker holds, and what it has yet to tell the database about them."""

import math

import msgspec

from queuety_pg.attempt import Attempt
from queuety_pg.worker.outbox import Outbox

_DEFERRAL = 0.05
_PROGRESS_INTERVAL = 0.1


class Ledger:
    def __init__(self) -> None:
        self.held: set[Attempt] = set()  # claimed, and not yet known to be reported
        self.outbox = Outbox()
        self.progress: dict[Attempt, msgspec.Raw] = {}  # written by handlers' threads
        self.with_courier = 0
        self._deferred = Outbox()
        self._progress_at = self._resend_at = 0.0

    @property
    def unfinished(self) -> int:
        return len(self.held) - self.with_courier - self.outbox.count_ended()

    def gather(self, finished: list[Attempt], now: float) -> None:
        """Moves all that is ready to be told into the outbox."""
        if self.progress and (finished or now >= self._progress_at):
            self._progress_at = now + _PROGRESS_INTERVAL
            while self.progress:
                attempt, value = self.progress.popitem()
                self.outbox.note(attempt, outcome="progress", value=value)
        self.outbox.add_finished(finished)
        if self._deferred and now >= self._resend_at:
            self.outbox.extend(self._deferred.take())

    def next_gathering(self) -> float:
        return min(
            self._resend_at if self._deferred else math.inf,
            self._progress_at if self.progress else math.inf,
        )

    def settle(self, sent: Outbox, deferred_ids: list[int], now: float) -> None:
        """Lets go of what was delivered. Reports on jobs that were locked go again shortly."""
        self.held.difference_update(sent.attempts())
        if deferred_ids:
            deferred = sent.only(set(deferred_ids))
            self.held.update(deferred.attempts())
            self._deferred.extend(deferred)
            self._resend_at = now + _DEFERRAL
