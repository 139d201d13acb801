"""A worker that lasts through many exchanges, each of which is checked against the model."""

import math

from tests.support.database import SqlWorker

MOST_REPEATS = 30
LONGEST_WAIT = 2  # seconds, for a lane that was parked behind a reservation which has since lapsed
SNOOZE = 500
PAYLOAD = 9  # its place in a claimed job
ERROR = {"type": "ValueError", "message": "boom"}


class CheckedWorker:
    def __init__(self, world, handlers, queues, supports_steps):
        self.world, self.limits, self.jobs, self.log = world, world.limits, world.jobs, world.log
        self.handlers, self.queues, self.supports_steps = handlers, queues, supports_steps
        self.register()

    def __repr__(self):
        return f"<the worker of {self.handlers} on {self.queues or 'every queue'}>"

    def register(self):
        self.sql = SqlWorker(self.world.db, self.handlers, self.queues, concurrency=1000)
        if self.supports_steps:
            self.world.db.execute("SELECT queuety.support_steps(%s)", self.sql.id)

    def serves(self, job):
        return (
            job.handler in self.handlers
            and (self.queues is None or job.queue in self.queues)
            and (self.supports_steps or not job.has_steps)
        )

    def held(self):
        return [job for job in self.jobs.having("processing") if job.holder is self]

    def complete(self, jobs):
        """In the short form that most completions take."""
        self.log.append(f"{self} completes {[job.id for job in jobs]}")
        self.sql.complete(*(job.id for job in jobs))
        for job in jobs:
            self.jobs.end_attempt(job, "completed")
        self.jobs.expire()

    def work(self, slots, look_ahead=0, endings=(), promises=False):
        """Reports, and claims until its slots are full or it is told that there is no more.

        Each ending is a job, its outcome, and the steps that the report names, if any. With
        `promises`, it may be given rate-limited jobs ahead too. Returns the jobs that it got.
        """
        reports = [self._report(*ending) for ending in endings]
        got, waited = [], 0
        for _ in range(MOST_REPEATS):
            self.world.take_notifications()
            got += self._exchange(slots - len(got), look_ahead, reports, promises)
            reports, reply = [], self.sql.reply
            if len(got) >= slots:
                return got
            # A worker that waits for room is never told that the queue is exhausted.
            waits_for_room = reply["blocked"] and not reply["jobs"]
            if reply["wait"] == 0 or not (reply["exhausted"] or waits_for_room):
                continue
            if not (left := self.limits.owed_to(self)):
                return got
            # The jobs that it has left are in time only if it is woken for them, or told to return.
            if not self.world.take_notifications():
                waited += math.inf if reply["wait"] is None else reply["wait"]
                assert waited <= LONGEST_WAIT, (
                    f"told to wait {reply['wait']} s, but may start {left}"
                )
                self.world.pass_time(reply["wait"])
        raise AssertionError(f"the claims never came to an end; the last reply was {reply}")

    def report_for(self, job, outcome, names=()):
        details = {
            "failed": {"error": ERROR},
            "buried": {"error": ERROR} | ({"steps": names} if names else {}),
            "snoozed": {"seconds": SNOOZE},
            "waiting": {"waits": names},
        }
        report = {"id": job.id, "claim": self.sql.claims[job.id], "outcome": outcome}
        return report | details.get(outcome, {})

    def _report(self, job, outcome, names=()):
        seconds = {"snoozed": SNOOZE, "failed": job.settings["backoff"][0]}.get(outcome, 0)
        self.jobs.end_attempt(job, outcome, seconds, names)
        return self.report_for(job, outcome, names)

    def _exchange(self, slots, look_ahead, reports, promises):
        # A bookmark may hide a job for a while, and whether there is one depends on timing.
        cursor = (self.sql.reply["cursor"] or {}) | {"bookmarks": {}}
        cursor |= {"start_within": 0.25} if promises else {}
        ids = self.sql.exchange(slots, look_ahead, reports, cursor)
        self.jobs.expire()
        self.jobs.wake()
        outcomes = {each["id"]: each.get("waits", each["outcome"]) for each in reports}
        self.log.append(f"{self} reports {outcomes}, asks for {slots}+{look_ahead}, and gets {ids}")
        claimed = [self.jobs.by_id[id] for id in ids]
        for job in claimed:
            self.jobs.allow_early_wake(job)
        assert not self.sql.reply["deferred"]
        assert len(set(ids)) == len(ids) <= slots + look_ahead
        assert all(map(self.serves, claimed))
        assert [row[PAYLOAD] for row in self.sql.reply["jobs"]] == [job.payload for job in claimed]
        assert self.limits.admit_in_some_order(claimed, self), (
            f"a limit or an order broke: {claimed}"
        )

        # A claim may take ahead any job that is safe to hold, so only slots go by priority.
        for left in self.limits.owed_to(self):
            lesser = [
                job for job in claimed if job.queue == left.queue and job.priority < left.priority
            ]
            assert not lesser or len(claimed) - len(lesser) >= slots, f"{lesser} passed {left}"
        return claimed
