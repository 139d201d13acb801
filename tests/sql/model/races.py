"""Moves in which two transactions overlap, so that neither sees what the other has done.

In between, a worker takes the wake checks that it can see. None of the three may wait for another.
"""

from functools import partial

from tests.sql.model.repairs import unfinished_children
from tests.sql.model.step_moves import (
    StepMoves,
    about_to_wait,
    buried_with_steps,
    some,
    step_move,
    suspended,
)


def able_to_wait(moves):
    return [job for job in about_to_wait(moves) if not job.is_doomed]


def suspended_parents(moves):
    return [job for job in suspended(moves) if unfinished_children(job)]


def retriable(moves):
    return [j for j in buried_with_steps(moves) if not moves.jobs.twin(j.unique_key)]


class Races(StepMoves):
    """An event is a function that makes its call, and returns one that tells the model of it."""

    def call_racer(self, function, *arguments):
        return self.call(function, *arguments, on=self.racer)

    @step_move(weight=6, when=able_to_wait)
    def suspend_during_an_event(self, random):
        self.settle()
        job = random.choice(able_to_wait(self))
        waits, holder = some(random, job.steps.open_waits()), job.holder
        is_cancelled = random.random() < 0.2
        event = partial(self._cancel, job=job) if is_cancelled else self._event_for(random, job)
        note = event(self.call_racer)
        deferred = self._suspend(self.call, job, waits)
        assert deferred == [job.id] * is_cancelled
        if not deferred:
            self.jobs.end_attempt(job, "waiting", names=waits)
        self._end_race(random, holder, note)
        if deferred:
            holder.work(slots=0, endings=[(job, "waiting", waits)])

    @step_move(weight=6, when=able_to_wait)
    def cause_an_event_during_a_suspension(self, random):
        self.settle()
        job = random.choice(able_to_wait(self))
        waits = some(random, job.steps.open_waits())
        assert not self._suspend(self.call_racer, job, waits)
        self._event_for(random, job)(self.call)()
        self._end_race(random, job.holder, lambda: self.jobs.end_attempt(job, "waiting", 0, waits))

    @step_move(when=suspended)
    def cause_an_event_during_a_cancellation(self, random):
        self.settle()
        if jobs := suspended(self):
            job = random.choice(jobs)
            note = self._cancel(self.call_racer, job)
            self._signal(self.call, random, job)()
            self._end_race(random, None, note)

    @step_move(weight=3, when=suspended_parents)
    def cancel_a_parent_whose_child_is_locked(self, random):
        self.settle()
        if jobs := suspended_parents(self):
            job = random.choice(jobs)
            note = self._end(self.call_racer, random.choice(unfinished_children(job)))
            note_cancellation = self._cancel(self.call, job)
            self._end_race(random, None, note, note_cancellation)
            # A worker cancels the children of a running child only once that has ended.
            for child in self.jobs.having("processing"):
                if child.is_doomed and child.steps.children():
                    child.holder.work(slots=0, endings=[(child, "released")])
                    self.settle()

    @step_move(weight=3, when=retriable)
    def signal_during_a_retry_or_a_purge(self, random):
        self.settle()
        job = random.choice(retriable(self))
        if random.random() < 0.6:
            assert self.call_racer("queuety_retry(%s)", job.id)
            note = partial(self.jobs.retry, job)
        else:
            note = self._purge(self.call_racer, "buried")
        self._signal(self.call, random, job)()
        self._end_race(random, None, note)

    def _end_race(self, random, busy_worker, note, then=lambda: None):
        """`note` is for the open transaction, and `then` for what takes effect after its end."""
        next(worker for worker in self.workers if worker is not busy_worker).work(slots=0)
        commits = random.random() < 0.5
        self.end_transaction(self.racer, commits)
        if commits:
            note()
        then()
        self.settle()

    def _suspend(self, call, job, waits):
        """Returns the jobs whose reports were deferred."""
        report = job.holder.report_for(job, "waiting", waits)
        reply = call("queuety.exchange(%s, 0, reports => %s)", job.holder.sql.id, [report])
        return reply["deferred"] or []

    def _event_for(self, random, job):
        events = [partial(self._signal, random=random, job=job)]
        for child in unfinished_children(job):
            events += [partial(self._end, job=child)] * 2
        return random.choice(events)

    def _end(self, call, job):
        return self._complete(call, job) if job.holder else self._cancel(call, job)
