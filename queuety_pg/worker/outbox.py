"""What a worker has yet to tell the database, and the call that tells it."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from queuety_pg.attempt import Attempt
from queuety_pg.calls import Call, array
from queuety_pg.errors import Bury, JobTimeout, Snooze
from queuety_pg.logs import logger
from queuety_pg.payloads import clean_text, to_json


class Reply(msgspec.Struct):
    claim: int | None
    jobs: list[Attempt]
    deferred: list[int]
    wait: float | None
    blocked: bool
    exhausted: bool
    cursor: msgspec.Raw


@dataclass
class Outbox:
    completed: list[Attempt] = field(default_factory=list)
    ended: list[tuple[Attempt, dict[str, Any]]] = field(default_factory=list)
    notes: list[tuple[Attempt, dict[str, Any]]] = field(default_factory=list)  # on running jobs

    def __bool__(self) -> bool:
        return bool(self.completed or self.ended or self.notes)

    def add_finished(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            if attempt.error is None and attempt.verdict is None:
                self.completed.append(attempt)
            else:
                self.ended.append((attempt, _report_on(attempt)))

    def release(self, attempt: Attempt) -> None:
        self.ended.append((attempt, {"outcome": "released"}))

    def note(self, attempt: Attempt, **report: Any) -> None:
        self.notes.append((attempt, report))

    def take(self) -> "Outbox":
        taken = Outbox(self.completed, self.ended, self.notes)
        self.completed, self.ended, self.notes = [], [], []
        return taken

    def extend(self, other: "Outbox") -> None:
        self.completed += other.completed
        self.ended += other.ended
        self.notes += other.notes

    def only(self, job_ids: set[int]) -> "Outbox":
        return Outbox(
            [attempt for attempt in self.completed if attempt.id in job_ids],
            [entry for entry in self.ended if entry[0].id in job_ids],
            [entry for entry in self.notes if entry[0].id in job_ids],
        )

    def count_ended(self) -> int:
        return len(self.completed) + len(self.ended)

    def attempts(self) -> list[Attempt]:
        """Those that are over once this is delivered."""
        return self.completed + [attempt for attempt, _ in self.ended]

    def pass_errors_to(self, claimed: list[Attempt]) -> None:
        """Gives the hooks among these jobs the exceptions that buried ours."""
        if self.ended:
            causes = {a.id: a.error if a.verdict is None else a.verdict for a, _ in self.ended}
            for attempt in claimed:
                attempt.hook_error = causes.get(attempt.option("hook_for"))

    def exchange(
        self, worker_id: int, slots: int, look_ahead: int, cursor: str | None
    ) -> Call[Reply]:
        reports = [
            {"id": attempt.id, "claim": attempt.claim, **report}
            for attempt, report in (*self.notes, *self.ended)
        ]
        parameters = [worker_id, slots, look_ahead, cursor, *self._completions(), to_json(reports)]
        return Call("queuety.exchange(%s, %s, %s, %s, %s, %s, %s, %s, %s)", parameters, Reply)

    def complete_many(self) -> Call[list[int]]:
        return Call("queuety.complete_many(%s, %s, %s, %s)", self._completions())

    def _completions(self) -> list[str | None]:
        done = self.completed
        results = {attempt.id: attempt.result for attempt in done if attempt.result is not None}
        return [
            array([attempt.id for attempt in done]),
            array([attempt.claim for attempt in done]),
            array([int(attempt.seconds * 1e6) for attempt in done]),
            to_json(results) if results else None,
        ]


def outcome_of(attempt: Attempt) -> str:
    """The protocol's word for how a finished attempt ended."""
    if attempt.verdict is not None:
        return "failed" if isinstance(attempt.verdict, JobTimeout) else "released"
    if attempt.error is None:
        return "completed"
    if isinstance(attempt.error, Snooze):
        return "snoozed"
    return "buried" if isinstance(attempt.error, Bury) else "failed"


def _report_on(attempt: Attempt) -> dict[str, Any]:
    outcome = outcome_of(attempt)
    if outcome == "released":
        return {"outcome": outcome}
    if outcome == "snoozed":
        return {"outcome": outcome, "seconds": attempt.error.seconds}
    log_failure(attempt)
    microseconds = int(attempt.seconds * 1e6)
    return {"outcome": outcome, "error": attempt.failure, "microseconds": microseconds}


def log_failure(attempt: Attempt) -> None:
    if attempt.is_logged:  # a timeout is logged when it happens, not when the code stops
        return
    attempt.is_logged = True
    if attempt.is_committed:
        what = "was completed by its transaction, and then failed"
    elif isinstance(attempt.error, Bury) or attempt.number >= attempt.max_attempts:
        what = f"failed attempt {attempt.number} of {attempt.max_attempts}, and is buried"
    else:
        what = f"failed attempt {attempt.number} of {attempt.max_attempts}"
    logger.warning(
        "job %d (%s) %s: %s: %s",
        attempt.id,
        attempt.handler,
        what,
        attempt.failure["type"],
        clean_text(attempt.failure["message"], 300),
        extra={"job_id": attempt.id, "handler": attempt.handler, "queue": attempt.queue},
    )
