"""The jobs that a worker holds, and the reports on them that it has yet to deliver."""

import math

import msgspec

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.protocol import ReportBatch

_RESEND_PAUSE = 0.05
_PROGRESS_INTERVAL = 0.1


class Reports:
    def __init__(self) -> None:
        self.held: set[Attempt] = set()  # claimed, and not yet known to be reported
        self.ready = ReportBatch()  # for the next exchange
        self.progress: dict[Attempt, msgspec.Raw] = {}  # written by handlers' threads
        self.in_flight = 0  # how many completions the ReportSender has taken
        self._deferred = ReportBatch()
        self._progress_at = self._resend_at = 0.0

    @property
    def unfinished(self) -> int:
        """How many held jobs take up a slot, or will."""
        return len(self.held) - self.in_flight - len(self.ready.completed) - len(self.ready.ended)

    def collect(self, finished: list[Attempt], now: float) -> None:
        """Moves every report that is due into `ready`."""
        # A job's last progress must not arrive after its completion, so it does not wait its turn.
        if self.progress and (finished or now >= self._progress_at):
            self._progress_at = now + _PROGRESS_INTERVAL
            while self.progress:
                attempt, value = self.progress.popitem()
                self.ready.add_update(attempt, outcome="progress", value=value)
        self.ready.add_finished(finished)
        if self._deferred and now >= self._resend_at:
            self.ready.extend(self._deferred.take())

    def next_due(self) -> float:
        return min(
            self._resend_at if self._deferred else math.inf,
            self._progress_at if self.progress else math.inf,
        )

    def mark_delivered(self, sent: ReportBatch, deferred_ids: list[int], now: float) -> None:
        """The database defers reports on jobs that are locked. Those are sent again shortly."""
        self.held.difference_update(sent.finished_attempts())
        if deferred_ids:
            deferred = sent.only(set(deferred_ids))
            self.held.update(deferred.finished_attempts())
            self._deferred.extend(deferred)
            self._resend_at = now + _RESEND_PAUSE
