"""The SQL functions, driven at random beside a simple model of what they should do."""

import os
from dataclasses import dataclass, field

import psycopg
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker

# `make model` sets these. The suite keeps to one seed, so that only the code decides its outcome.
SEED = int(os.environ.get("QUEUETY_TEST_SEED", "1"))
EXAMPLES = int(os.environ.get("QUEUETY_TEST_EXAMPLES", "80"))

GROUP_LIMITS = {"narrow": 1, "wide": 2}
RATE_LIMIT = 3
UNFINISHED = ("pending", "processing")


@dataclass
class Job:
    id: int
    priority: int
    max_attempts: int
    key: str | None
    group: str | None
    is_rated: bool
    unmet: set[int] = field(default_factory=set)
    status: str = "pending"
    attempts: int = 0
    is_doomed: bool = False  # cancelled while it runs
    holder: SqlWorker | None = None


class Model:
    def __init__(self):
        self.jobs = {}
        self.rate_used = 0

    def having(self, *statuses):
        return [job for job in self.jobs.values() if job.status in statuses]

    def twin(self, key):
        return next((job for job in self.having(*UNFINISHED) if key and job.key == key), None)

    def may_start(self, job):
        running = sum(other.group == job.group for other in self.having("processing"))
        return (
            job.status == "pending"
            and not job.unmet
            and (job.group is None or running < GROUP_LIMITS[job.group])
            and (not job.is_rated or self.rate_used < RATE_LIMIT)
        )

    def end_attempt(self, job, status):
        if job.is_doomed:
            self.cancel(job)
        elif status == "completed":
            job.status = status
            for child in self.jobs.values():
                child.unmet.discard(job.id)
        else:
            job.status = "buried" if job.attempts >= job.max_attempts else "pending"

    def cancel(self, job):
        job.status = "cancelled"
        self.cancel_children(job)

    def cancel_children(self, job):
        for child in self.having("pending"):
            if job.id in child.unmet:
                self.cancel(child)


def some(*statuses):
    return st.runner().flatmap(lambda machine: st.sampled_from(machine.model.having(*statuses)))


def when_any(*statuses):
    return precondition(lambda machine: machine.model.having(*statuses))


class Queue(RuleBasedStateMachine):
    def __init__(self, db):
        super().__init__()
        self.db, self.model = db, Model()
        tables = "job history failure worker unique_job dependency rate_window rate_entry"
        db.execute(";".join(f"DELETE FROM queuety.{table}" for table in tables.split()))

    @rule(
        priority=st.integers(0, 1),
        max_attempts=st.integers(1, 2),
        key=st.sampled_from([None, None, "a", "b"]),
        group=st.sampled_from([None, *GROUP_LIMITS]),
        is_rated=st.booleans(),
        choices=st.lists(st.integers(0, 20), max_size=2),
    )
    def dispatch(self, priority, max_attempts, key, group, is_rated, choices):
        known = self.model.having(*UNFINISHED, "completed", "buried")
        parents = [known[choice % len(known)] for choice in choices if known]
        options = {"priority": priority, "max_attempts": max_attempts, "backoff": [0]}
        options |= {"unique_key": key, "after": [parent.id for parent in parents]}
        options |= {"concurrency_group": group, "concurrency_limit": GROUP_LIMITS.get(group)}
        options |= {"rate_limit": RATE_LIMIT, "rate_window": 3600} if is_rated else {}
        id = self.db.value("SELECT queuety_dispatch('h', options => %s)", Jsonb(options))
        if twin := self.model.twin(key):
            assert id == twin.id
        else:
            assert id not in self.model.jobs
            unmet = {parent.id for parent in parents if parent.status != "completed"}
            self.model.jobs[id] = Job(id, priority, max_attempts, key, group, is_rated, unmet)

    @when_any("pending")
    @rule(slots=st.integers(1, 3))
    def claim(self, slots):
        worker = SqlWorker(self.db, ["h"])
        claimed = [self.model.jobs[id] for id in worker.claim(slots)]
        for job in claimed:
            assert self.model.may_start(job)
            job.status, job.holder = "processing", worker
            job.attempts += 1
            self.model.rate_used += job.is_rated
        for waiting in filter(self.model.may_start, self.model.jobs.values()):
            assert len(claimed) == slots
            assert waiting.priority <= min(job.priority for job in claimed)

    @when_any("processing")
    @rule(job=some("processing"), outcome=st.sampled_from(["completed", "failed"]))
    def finish(self, job, outcome):
        (job.holder.complete if outcome == "completed" else job.holder.fail)(job.id)
        self.model.end_attempt(job, outcome)

    @when_any("processing")
    @rule(job=some("processing"))
    def recover(self, job):
        held = [other for other in self.model.having("processing") if other.holder is job.holder]
        job.holder.go_silent()
        assert self.db.value("SELECT queuety_recover()") == len(held)
        for lost in held:
            if len(held) > 1 and lost.attempts >= lost.max_attempts and not lost.is_doomed:
                lost.status, lost.attempts = "pending", lost.attempts - 1  # to be run alone
            else:
                self.model.end_attempt(lost, "failed")

    @when_any("buried")
    @rule(job=some("buried"))
    def retry(self, job):
        try:
            is_retried = self.db.value("SELECT queuety_retry(%s)", job.id)
        except psycopg.Error as error:
            assert error.sqlstate == "QP004" and self.model.twin(job.key)
        else:
            assert is_retried and not self.model.twin(job.key)
            job.status = "pending"

    @when_any(*UNFINISHED)
    @rule(job=some(*UNFINISHED))
    def cancel(self, job):
        assert self.db.value("SELECT queuety_cancel(%s)", job.id) or job.is_doomed
        if job.status == "processing":
            job.is_doomed = True
            self.model.cancel_children(job)
        else:
            self.model.cancel(job)

    @when_any("completed", "buried")
    @rule(status=st.sampled_from(["completed", "buried", "cancelled"]))
    def purge(self, status):
        purged = self.model.having(status)
        assert self.db.value("SELECT queuety_purge('0', %s)", status) == len(purged)
        for job in purged:
            self.model.cancel(self.model.jobs.pop(job.id))

    @precondition(lambda machine: machine.model.rate_used)
    @rule()
    def let_the_window_pass(self):
        self.db.execute("UPDATE queuety.rate_entry SET taken_at = taken_at - interval '1 hour'")
        self.model.rate_used = 0

    @invariant()
    def the_view_agrees(self):
        rows = self.db.rows("SELECT id, status, attempts FROM queuety_jobs ORDER BY id")
        assert rows == [(job.id, job.status, job.attempts) for job in self.model.jobs.values()]


def test_the_functions_follow_the_model(db):
    bounds = settings(
        max_examples=EXAMPLES,
        stateful_step_count=50,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: Queue(db)), settings=bounds)
