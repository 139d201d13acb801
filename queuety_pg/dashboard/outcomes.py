"""Applying an action to one job or to many, and what came of it."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from queuety_pg.dashboard.formatting import counted
from queuety_pg.dispatching import selection
from queuety_pg.dispatching.verbs import Verb
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.job_filter import JobFilter

# A worker's lock is gone long before this. A user's transaction may stay open for hours.
SECONDS_FOR_LOCKS = 1.5
_LOCKED = "an open transaction has locked it; try again once that has ended"


@dataclass
class Outcome:
    changed: int = 0
    descendants: int = 0
    left: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # by reason
    error: QueuetyError | None = None  # What was done before it has been committed.

    def done(self, verb: Verb, jobs: str) -> str:
        along = f", and cancelled {counted(self.descendants, 'descendant')}"
        return f"{verb.done.format(jobs)}{along if self.descendants else ''}."


def carry_out(
    run: selection.Run, verb: Verb, ids: list[int], wanted: JobFilter | None = None
) -> Outcome:
    outcome = Outcome()
    gives_up_at = None
    try:
        for piece in selection.apply(run, verb.action, ids, wanted):
            outcome.changed += len(piece.changed)
            outcome.descendants += piece.descendants
            for job_id, reason in piece.refused.items():
                outcome.left[reason].append(job_id)
            if piece.locked:
                gives_up_at = gives_up_at or time.monotonic() + SECONDS_FOR_LOCKS
                if time.monotonic() >= gives_up_at:
                    outcome.left[_LOCKED] = piece.locked
                    break
    except QueuetyError as error:
        outcome.error = error
    return outcome
