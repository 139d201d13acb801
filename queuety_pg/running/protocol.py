"""The two sides of `queuety.exchange`: reports on attempts, and the reply with the next jobs."""

import bisect
import itertools
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.running.attempt import Attempt, Host, failed_runs
from queuety_pg.running.failure_log import log_loss
from queuety_pg.values.errors import JobTimeout
from queuety_pg.values.outcomes import Retry, Snooze
from queuety_pg.values.steps import Suspended

Report = tuple[Attempt, dict[str, Any]]

_BYTES_PER_CALL = 2 * 1024 * 1024
_COMPLETIONS_PER_CALL = 2000
_OTHERS_PER_CALL = 1000


@dataclass
class ReportBatch:
    completed: list[Attempt] = field(default_factory=list)
    ended: list[Report] = field(default_factory=list)  # in any other way, or with a loss
    updates: list[Report] = field(default_factory=list)  # on attempts that are still running

    def __bool__(self) -> bool:
        return bool(self.completed or self.ended or self.updates)

    def add_finished(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.error is None and attempt.stop_reason is None and attempt.loss is None:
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

    def take_some(self) -> "ReportBatch":
        """Takes as much as one call should carry, and one report at least.

        The updates all go, since a job's progress must not arrive after its completion.
        """
        ended = _count_fitting([a for a, _ in self.ended], _OTHERS_PER_CALL)
        done = _count_fitting(self.completed, _COMPLETIONS_PER_CALL)
        taken = ReportBatch(self.completed[:done], self.ended[:ended], self.updates)
        self.completed, self.ended, self.updates = self.completed[done:], self.ended[ended:], []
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

    def forget_errors(self, except_ids: list[int]) -> None:
        """An exception refers to its attempt through its frames. Without this, the two and the
        handler's variables would stay in memory until a full run of the garbage collector."""
        kept = set(except_ids)
        for attempt, _ in self.ended:
            if attempt.id not in kept:
                attempt.error = None

    def exchange(self, worker_id: int, slots: int, ahead: int, cursor: str | None) -> "Call[Reply]":
        reports = [{"id": a.id, "claim": a.claim, **r} for a, r in (*self.updates, *self.ended)]
        call = queries.exchange(worker_id, slots, ahead, cursor, self.completions(), reports)
        return call.returning(Reply)

    def completions(self) -> queries.Completions:
        done = self.completed
        returned = done + [attempt for attempt, report in self.ended if "loss" in report]
        return (
            [attempt.id for attempt in done],
            [attempt.claim for attempt in done],
            [int(attempt.seconds * 1e6) for attempt in done],
            {attempt.id: attempt.result for attempt in returned if attempt.result is not None},
        )


def _count_fitting(attempts: list[Attempt], most: int) -> int:
    sizes = [attempt.size for attempt in attempts[:most]]
    if sum(sizes) <= _BYTES_PER_CALL:
        return len(sizes)
    return max(1, bisect.bisect(list(itertools.accumulate(sizes)), _BYTES_PER_CALL))


class Claim(msgspec.Struct, kw_only=True):
    claim: int | None
    jobs: list[Attempt]
    created_at: list[datetime]
    steps: dict[int, msgspec.Raw] | None = None  # the first page of some jobs' stored steps

    def accept(self, host: Host, sent: ReportBatch, now: float = 0) -> list[Attempt]:
        """Its jobs, ready to run. The hooks of jobs that `sent` buried get their exceptions."""
        claim = self.claim or 0
        for attempt, created_at in zip(self.jobs, self.created_at, strict=True):
            attempt.claim, attempt.host, attempt.claimed_at = claim, host, now
            attempt.created_at = created_at
        if self.steps:
            for attempt in self.jobs:
                attempt.first_steps = self.steps.get(attempt.id)
        if sent.ended and (hooks := [a for a in self.jobs if b"hook_for" in bytes(a.options)]):
            causes = {a.id: a.stop_reason or a.error for a, _ in sent.ended}
            for attempt in hooks:
                attempt.hook_error = causes.get(attempt.option("hook_for"))
        return self.jobs


class Reply(Claim, kw_only=True):
    deferred: list[int]
    wait: float | None
    blocked: bool
    exhausted: bool
    cursor: msgspec.Raw
    must_start_soon: bool = False
    team: str | None = None
    due_at: float | None = None


def outcome_of(attempt: Attempt) -> str:
    """The protocol's word for how a finished attempt ended."""
    if attempt.stop_reason is not None:
        return "failed" if isinstance(attempt.stop_reason, JobTimeout) else "released"
    if attempt.error is None:
        return "completed"
    if isinstance(attempt.error, Snooze):
        return "snoozed"
    if isinstance(attempt.error, Suspended) and attempt.steps:
        return "waiting"
    return "buried" if attempt.gives_up_on(attempt.error) else "failed"


def has_failed(attempt: Attempt) -> bool:
    return outcome_of(attempt) in ("failed", "buried")


def _report_on(attempt: Attempt) -> dict[str, Any]:
    report: dict[str, Any] = {"outcome": outcome_of(attempt)}
    if report["outcome"] in ("failed", "buried"):
        report |= {"error": attempt.failure, "microseconds": int(attempt.seconds * 1e6)}
        if isinstance(attempt.error, Retry) and attempt.stop_reason is None:
            report["delay"] = attempt.error.delay
        if report["outcome"] == "buried" and (runs := failed_runs(attempt.error)):
            report["steps"] = runs
    elif report["outcome"] == "waiting":
        report["waits"] = list(attempt.steps.waits)
    elif isinstance(attempt.error, Snooze) and report["outcome"] == "snoozed":
        report["seconds"] = attempt.error.seconds
    elif report["outcome"] == "completed":
        log_loss(attempt)
        report |= {**attempt.loss, "microseconds": int(attempt.seconds * 1e6)}
    return report
