"""A job's life: its parents, its twin, its line, its deadline, its waits and its attempts."""

import math
from dataclasses import dataclass, field

from tests.sql.model.batches import Batch
from tests.sql.model.steps import Steps

UNFINISHED = ("pending", "processing")


def unique_key(handler, settings, payload):
    if "unique_key" in settings:
        return handler, "key", settings["unique_key"]
    return (handler, "payload", payload) if settings.get("is_unique") else None


@dataclass(eq=False)
class Job:
    id: int
    handler: str
    settings: dict  # the handler's published ones, and the dispatch's options over them
    due: float
    payload: object
    unmet: set[int] = field(default_factory=set)  # parents that have yet to complete
    follows: "Job | None" = None  # the running twin that it was to replace
    status: str = "pending"
    attempts: int = 0
    lifetime: float = math.inf  # its expires_in
    given_lifetime: float = math.inf  # the same, but a retry or a step does not lift it
    deadline: float = math.inf
    is_retried: bool = False
    was_ever_retried: bool = False
    is_doomed: bool = False  # cancelled while it runs
    holder: object = field(default=None, repr=False)
    result: object = None
    has_steps: bool = False
    steps: Steps = field(default_factory=Steps, repr=False)
    waits: list[str] = field(default_factory=list)  # while it is suspended, until one can end
    parent: "Job | None" = field(default=None, repr=False)  # the job whose run dispatched it
    batch: Batch | None = field(default=None, repr=False)
    actions: list = field(default_factory=list, repr=False)  # as `record` makes them

    @property
    def unique_key(self):
        return unique_key(self.handler, self.settings, self.payload)

    def record(self, action, old_payload=None, new_job_id=None):
        self.actions.append([action, old_payload, new_job_id])

    def set_status(self, status):
        self.status = status
        if self.batch:
            self.batch.count(self.id, status)

    @property
    def queue(self):
        return self.settings.get("queue", "default")

    @property
    def priority(self):
        return self.settings.get("priority", 0)

    def fall_due(self, due, settings):
        """For a dispatch, or a replacement."""
        self.lifetime = settings.get("expires_in", self.lifetime)
        self.given_lifetime = settings.get("expires_in", self.given_lifetime)
        self.due, self.deadline = due, due + self.lifetime

    def gain_steps(self):
        self.has_steps, self.lifetime, self.deadline = True, math.inf, math.inf

    @property
    def has_ended(self):
        return self.status not in UNFINISHED

    @property
    def holds_its_line(self):
        holds = "order_key" in self.settings and self.settings.get("on_burial", "hold") == "hold"
        return holds and self.status == "buried"

    @property
    def is_on_last_attempt(self):
        return self.is_retried or self.attempts >= self.settings["max_attempts"]


class Jobs:
    def __init__(self):
        self.now = 0
        self.by_id = {}
        self.lines = {}  # order key: its jobs, from the front
        self.batches = {}  # by id
        self.is_under_repair = False  # by an open transaction
        self.changing = set()  # the jobs that this has changed

    def having(self, *statuses):
        return [job for job in self.by_id.values() if job.status in statuses]

    def has_expired(self, job):
        return job.status == "pending" and job.deadline <= self.now

    def expire(self):
        """As every exchange, heartbeat and `maintain()` does."""
        for job in filter(self.has_expired, self.having("pending")):
            self.cancel(job)

    def wake(self):
        for job in self.having("pending"):
            if any(job.steps.can_end(name, self.now) for name in job.waits):
                job.waits = []

    def allow_early_wake(self, job):
        """A parent may go by an ending of its child that a retry has undone since."""
        runs = [job.steps.by_name[name].children for name in job.waits]
        if any(run and all(c.has_ended or c.was_ever_retried for c in run) for run in runs):
            job.waits = []

    def is_kept_for_parent(self, job):
        parent = job.parent
        may_run = parent and parent.status in (*UNFINISHED, "buried")
        return may_run and job.status == "completed" and parent.steps.lacks_result_of(job)

    def twin(self, key):
        """The newest unfinished job that has this unique key."""
        alike = [
            job
            for job in self.having(*UNFINISHED)
            if key and job.unique_key == key and not self.has_expired(job)
        ]
        return max(alike, key=lambda job: job.follows is not None, default=None)

    def line_of(self, job):
        key = job.settings.get("order_key")
        return self.lines.setdefault(key, []) if key else [job]

    def is_blocked(self, job):
        return bool(job.unmet or job.follows) or self.line_of(job)[0] is not job

    def state_of(self, job):
        """As a search names it."""
        if job.status != "pending":
            return None
        if job.waits or self.has_expired(job):
            return "suspended" if job.waits else "expired"
        if self.is_blocked(job):
            return "blocked"
        return "delayed" if job.due > self.now else "due"

    def is_ready(self, job):
        """Whether only a limit or a pause could hold it back."""
        return (
            job.status == "pending"
            and job.due <= self.now
            and not self.has_expired(job)
            and not job.waits
            and not self.is_blocked(job)
            and job not in self.changing
        )

    def dispatch(self, id, handler, settings):
        """Returns the id that the dispatch should have returned. A new job takes `id`."""
        payload, due = settings.get("payload", {}), self.now + settings.get("delay", 0)
        twin = self.twin(unique_key(handler, settings, payload))
        is_replacing = settings.get("replace", False)
        if twin and not (is_replacing and (twin.status == "processing" or twin.has_steps)):
            if is_replacing:
                twin.fall_due(due, settings)
                twin.payload = payload
            return twin.id
        assert id not in self.by_id
        parents = [self.by_id[parent] for parent in settings.get("after", [])]
        unmet = {parent.id for parent in parents if parent.status != "completed"}
        job = self.by_id[id] = Job(id, handler, settings, due, payload, unmet, follows=twin)
        job.fall_due(due, settings)
        if "order_key" in settings:
            self.line_of(job).append(job)
        return id

    def start(self, job, holder):
        job.status, job.holder = "processing", holder
        job.attempts += 1

    def end_attempt(self, job, outcome, seconds=0, names=()):
        """`seconds` is how long a job that is put back must wait. `names` are the steps that it
        waits for, or the runs whose failure buries it."""
        job.holder = None
        if job.is_doomed:
            self.cancel(job)
        elif outcome in ("completed", "buried"):
            self._end(job, outcome)
            for name in names:
                job.steps.by_name[name].is_fatal = True
        elif outcome == "failed" and job.is_on_last_attempt:
            self._end(job, "buried")
        else:
            job.status, job.due = "pending", self.now + seconds
            job.attempts -= outcome != "failed"
            job.waits = list(names)

    def cancel(self, job):
        if not (job.is_doomed or job.has_ended):
            self._cancel_children(job.steps.children())
        if job.holder:
            job.is_doomed = True
        else:
            self._end(job, "cancelled")
        for child in self.by_id.values():
            if job.id in child.unmet and child.status == "pending":
                self.cancel(child)

    def retry(self, job):
        job.set_status("pending")
        job.record("retry")
        job.due, job.is_retried, job.was_ever_retried = self.now, True, True
        job.lifetime = job.deadline = math.inf
        line = self.line_of(job)
        if job not in line:
            waiting = [place for place, other in enumerate(line) if self._waits_for(other, job)]
            line.insert(min(waiting, default=len(line)), job)

        for step in job.steps.by_name.values():
            if step.is_fatal:
                self._reopen(step)

    def skip(self, job):
        self._end(job, "completed")

    def descendants(self, job, statuses):
        """Those that wait for it and the children of its runs, as far as they have the statuses."""
        waiting = [other for other in self.by_id.values() if job.id in other.unmet]
        nearest = {each for each in waiting + job.steps.children() if each.status in statuses}
        return nearest.union(*(self.descendants(each, statuses) for each in nearest))

    def forget_steps(self, job, first):
        """That step, those that were stored after it, and the waits that have no outcome."""
        stored = job.steps.finished()
        for name in stored[stored.index(first) :] + job.steps.open_waits():
            self._cancel_children(filter(None, job.steps.by_name.pop(name).children))

    def purge(self, job):
        del self.by_id[job.id]
        job.batch = None  # It stays in that batch's counts as it was.
        self.cancel(job)

    def _reopen(self, run):
        run.is_finished, run.is_fatal, run.error = False, False, None
        for position, child in enumerate(run.children):
            if child.status == "buried":
                self.retry(child)
            elif child.status == "cancelled" and position not in run.results:
                run.children[position] = None

    def _cancel_children(self, children):
        for child in children:
            if not child.has_ended:
                self.cancel(child)

    def _end(self, job, status):
        job.set_status(status)
        job.waits = []
        if not job.holds_its_line and job in self.line_of(job):
            self.line_of(job).remove(job)
        for other in self.by_id.values():
            if status == "completed":
                other.unmet.discard(job.id)
            if other.follows is job:
                other.follows = None

    def _waits_for(self, job, awaited):
        """Whether it descends from that job through parents that have yet to complete."""
        parents = [self.by_id[id] for id in job.unmet if id in self.by_id]
        return awaited in parents or any(self._waits_for(parent, awaited) for parent in parents)
