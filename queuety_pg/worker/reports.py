"""The jobs that a worker holds, and the reports on them that it has yet to deliver."""

import math

import msgspec

from queuety_pg.running.attempt import Attempt
from queuety_pg.running.protocol import ReportBatch
from queuety_pg.worker.failures_to_log import FailuresToLog

_SHORTEST_RESEND_PAUSE, _LONGEST_RESEND_PAUSE = 0.05, 1.0
_PROGRESS_INTERVAL = 0.1


class Reports:
    def __init__(self, sizes: dict[Attempt, int]) -> None:
        """An attempt is removed from `sizes` once the database has seen its report."""
        self.held: set[Attempt] = set()  # claimed, and not yet known to be reported
        self.ready = ReportBatch()  # for the next exchange
        self.progress: dict[Attempt, msgspec.Raw] = {}  # written by handlers' threads
        self.in_flight = 0  # how many completions the ReportSender has taken
        self.to_log = FailuresToLog()
        self._sizes = sizes
        self._deferred = ReportBatch()
        self._progress_at = self._resend_at = 0.0
        self._deferred_at = self._deferred_since = -math.inf

    @property
    def unfinished(self) -> int:
        """How many held jobs take up a slot, or will."""
        ended = sum(
            len(batch.completed) + len(batch.ended) for batch in (self.ready, self._deferred)
        )
        return len(self.held) - self.in_flight - ended

    def collect(self, finished: list[Attempt], now: float) -> None:
        """Moves every report that is due into `ready`."""
        is_resending = bool(self._deferred) and now >= self._resend_at
        # A job's last progress must not arrive after its completion, so it does not wait its turn.
        if self.progress and (finished or is_resending or now >= self._progress_at):
            self._progress_at = now + _PROGRESS_INTERVAL
            while self.progress:
                attempt, value = self.progress.popitem()
                self.ready.add_update(attempt, outcome="progress", value=value)
        self.ready.add_finished(finished)
        self.to_log.add(finished)
        if is_resending:
            self.ready.extend(self._deferred.take())

    def next_due(self) -> float:
        return min(
            self._resend_at if self._deferred else math.inf,
            self._progress_at if self.progress else math.inf,
        )

    def mark_delivered(self, sent: ReportBatch, deferred_ids: list[int], now: float) -> None:
        if sent.ended:  # their exceptions are dropped next, and a burial's log line needs one
            self.to_log.flush()
        finished = sent.finished_attempts()
        self.held.difference_update(finished)
        if self._sizes:
            for attempt in finished:
                self._sizes.pop(attempt, None)
        if deferred_ids:
            self._defer(sent.only(set(deferred_ids)), now)

    def _defer(self, batch: ReportBatch, now: float) -> None:
        """Their jobs are locked, perhaps for hours by a user. So the pauses grow."""
        self.held.update(batch.finished_attempts())
        for attempt, report in reversed(batch.updates):
            if report["outcome"] == "progress":  # only the latest is worth sending again
                self.progress.setdefault(attempt, report["value"])
        batch.updates = [update for update in batch.updates if update[1]["outcome"] != "progress"]

        if now - self._deferred_at > 2 * _LONGEST_RESEND_PAUSE:
            self._deferred_since = now
        self._deferred_at = now
        if not self._deferred:
            pause = max((now - self._deferred_since) / 4, _SHORTEST_RESEND_PAUSE)
            self._resend_at = now + min(pause, _LONGEST_RESEND_PAUSE)
        self._deferred.extend(batch)
