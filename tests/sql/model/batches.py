"""A tracked batch: its counts, and which of its callbacks have been enqueued."""

from dataclasses import dataclass, field

ENDINGS = ("completed", "buried", "cancelled")
CALLBACKS = {kind: {"handler": kind, "queue": "callbacks"} for kind in ("then", "catch", "finally")}


@dataclass(eq=False)
class Batch:
    id: int
    statuses: dict[int, str]  # of its members, by id
    allows_failures: bool
    is_cancelled: bool = False
    enqueued: set[str] = field(default_factory=set)

    @property
    def is_finished(self):
        return all(status in ENDINGS for status in self.statuses.values())

    def count(self, job_id, status):
        self.statuses[job_id] = status
        has_succeeded = self.allows_failures or set(self.statuses.values()) == {"completed"}
        due = {
            "catch": status == "buried",
            "then": self.is_finished and has_succeeded and not self.is_cancelled,
            "finally": self.is_finished,
        }
        self.enqueued.update(filter(due.get, due))

    def summary(self):
        counts = map(list(self.statuses.values()).count, ENDINGS)
        return [self.id, *counts, self.is_finished, sorted(self.enqueued)]
