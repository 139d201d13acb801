"""The two sides of `queuety.exchange`: reports on attempts, and the reply with the next jobs."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.running.attempt import Attempt, Host
from queuety_pg.running.failure_log import log_failure
from queuety_pg.values.errors import JobTimeout
from queuety_pg.values.outcomes import Bury, Snooze

Report = tuple[Attempt, dict[str, Any]]


@dataclass
class ReportBatch:
    completed: list[Attempt] = field(default_factory=list)
    ended: list[Report] = field(default_factory=list)  # in any other way
    updates: list[Report] = field(default_factory=list)  # on attempts that are still running

    def __bool__(self) -> bool:
        return bool(self.completed or self.ended or self.updates)

    def add_finished(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.error is None and attempt.stop_reason is None:
                self.completed.append(attempt)
            else:
                self.ended.append((attempt, _report_on(attempt)))

    def add_released(self, attempt: Attempt) -> None:
        self.ended.append((attempt, {"outcome": "released"}))

    def add_update(self, attempt: Attempt, **report: Any) -> None:
        self.updates.append((attempt, report))

    def take(self) -> "ReportBatch":
        """Empties the batch into a new one."""
        taken = ReportBatch(self.completed, self.ended, self.updates)
        self.completed, self.ended, self.updates = [], [], []
        return taken

    def extend(self, other: "ReportBatch") -> None:
        self.completed += other.completed
        self.ended += other.ended
        self.updates += other.updates

    def only(self, job_ids: set[int]) -> "ReportBatch":
        return ReportBatch(
            [attempt for attempt in self.completed if attempt.id in job_ids],
            [report for report in self.ended if report[0].id in job_ids],
            [report for report in self.updates if report[0].id in job_ids],
        )

    def finished_attempts(self) -> list[Attempt]:
        return self.completed + [attempt for attempt, _ in self.ended]

    def exchange(self, worker_id: int, slots: int, ahead: int, cursor: str | None) -> "Call[Reply]":
        reports = [{"id": a.id, "claim": a.claim, **r} for a, r in (*self.updates, *self.ended)]
        call = queries.exchange(worker_id, slots, ahead, cursor, self.completions(), reports)
        return call.returning(Reply)

    def completions(self) -> queries.Completions:
        done = self.completed
        return (
            [attempt.id for attempt in done],
            [attempt.claim for attempt in done],
            [int(attempt.seconds * 1e6) for attempt in done],
            {attempt.id: attempt.result for attempt in done if attempt.result is not None},
        )


class Reply(msgspec.Struct):
    claim: int | None
    jobs: list[Attempt]
    deferred: list[int]
    wait: float | None
    blocked: bool
    exhausted: bool
    cursor: msgspec.Raw

    def accept(self, host: Host, sent: ReportBatch, now: float = 0) -> list[Attempt]:
        """Its jobs, ready to run. The hooks of jobs that `sent` buried get their exceptions."""
        claim = self.claim or 0
        for attempt in self.jobs:
            attempt.claim, attempt.host, attempt.claimed_at = claim, host, now
        if sent.ended:
            causes = {a.id: a.stop_reason or a.error for a, _ in sent.ended}
            for attempt in self.jobs:
                attempt.hook_error = causes.get(attempt.option("hook_for"))
        return self.jobs


def outcome_of(attempt: Attempt) -> str:
    """The protocol's word for how a finished attempt ended."""
    if attempt.stop_reason is not None:
        return "failed" if isinstance(attempt.stop_reason, JobTimeout) else "released"
    if attempt.error is None:
        return "completed"
    if isinstance(attempt.error, Snooze):
        return "snoozed"
    return "buried" if isinstance(attempt.error, Bury) else "failed"


def _report_on(attempt: Attempt) -> dict[str, Any]:
    report: dict[str, Any] = {"outcome": outcome_of(attempt)}
    if report["outcome"] in ("failed", "buried"):
        log_failure(attempt)
        report |= {"error": attempt.failure, "microseconds": int(attempt.seconds * 1e6)}
    elif isinstance(attempt.error, Snooze) and report["outcome"] == "snoozed":
        report["seconds"] = attempt.error.seconds
    return report
