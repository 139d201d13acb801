"""What a running job's handler asks of the database. Each answer is checked against the model."""

import math

import psycopg
import pytest
from psycopg.types.json import Json

from tests.sql.model.steps import Step

MOST_CALLS = 10  # for one run


class CheckedHandler:
    def __init__(self, world, job):
        self.world, self.jobs, self.job, self.steps = world, world.jobs, job, job.steps
        self.claim = job.holder.sql.claims[job.id]

    def load(self):
        page = self.world.call("queuety.load_steps(%s)", self.job.id)
        assert page["next"] is None
        assert sorted(each["name"] for each in page["steps"]) == sorted(self.steps.by_name)
        for outcome in page["steps"]:
            self._check(outcome["name"], outcome)

    def store(self, entries):
        """Steps, sleeps and receives, in one call."""
        sent = [{"id": self.job.id, "claim": self.claim} | entry for entry in entries]
        replies = self.world.call("queuety.store_steps(%s::json)", sent)
        self.world.log.append(f"    {replies}")
        for entry, reply in zip(entries, replies, strict=True):
            if self.job.is_doomed:
                assert reply["state"] == "lost"
            elif entry["kind"] == "step" and entry["name"] not in self.steps.by_name:
                assert reply["state"] == "finished"
                self._begin(entry["name"], Step("step"))
                self._finish(entry["name"], entry["result"])
            else:
                self._store_wait(entry, reply)

    def store_as_stale(self, entry):
        """Nothing of it may be kept, as the next comparison shows."""
        id, claim = self.job.id, self.claim - 1
        sent = [{"id": id, "claim": claim} | entry]
        [reply] = self.world.call("queuety.store_steps(%s::json)", sent)
        assert reply["state"] == "lost"
        function = "queuety.run_children(%s, %s, 'run 9', %s)"
        assert self.world.call(function, id, claim, [{"handler": "first"}])["state"] == "lost"
        with pytest.raises(psycopg.Error) as refusal:
            self.world.call("queuety.store_transaction_step(%s, %s, 'stale', '1')", id, claim)
        assert refusal.value.sqlstate == "QP002"

    def store_transaction_step(self, name, value, commits):
        self.world.log.append(f"a transaction that {'commits' if commits else 'rolls back'}:")
        function = "queuety.store_transaction_step(%s, %s, %s, %s)"
        arguments = [self.job.id, self.claim, name, Json(value)]
        if self.job.is_doomed or name in self.steps.by_name:
            with pytest.raises(psycopg.Error) as refusal:
                self.world.call(function, *arguments)
            assert refusal.value.sqlstate == ("QP002" if self.job.is_doomed else "QP001")
            return
        with self.world.db.connection.transaction(force_rollback=not commits):
            assert self.world.call(function, *arguments) == self.job.settings["max_attempts"]
        if commits:
            self._begin(name, Step("transaction"))
            self._finish(name, value)

    def run(self, name, items):
        """`items` must be the same whenever the name is."""
        reply = self._run_children(name, items)
        if self.job.is_doomed:
            assert reply["state"] == "lost"
            return
        step = self._begin(name, Step("run", children=[None] * len(items)))
        if not step.is_finished:
            self._dispatch_children(step, items)
            if self.steps.can_end(name, self.jobs.now):
                self._finish_run(name, step)
            else:
                self._note_early_results(name, step)
        self._check(name, reply)

    def _store_wait(self, entry, reply):
        name, deadline = entry["name"], self.jobs.now + entry.get("seconds", math.inf)
        step = self._begin(name, Step(entry["kind"], deadline, entry.get("signal")))
        if not step.is_finished and (signals := self.steps.next_signals(step)):
            taken = [signal for signal in signals if signal.value == self._result(name, reply)]
            assert taken, f"{name} should have got one of {signals}"
            self.steps.signals.remove(taken[0])
            self._finish(name, taken[0].value)
        elif not step.is_finished and step.deadline <= self.jobs.now:
            self._finish(name, error="SignalTimeout" if step.kind == "receive" else None)
        self._check(name, reply)

    def _run_children(self, name, items):
        function, jobs = "queuety.run_children(%s, %s, %s, %s::jsonb)", None
        for _ in range(MOST_CALLS):
            reply = self.world.call(function, self.job.id, self.claim, name, jobs)
            self.world.log.append(f"    {reply}")
            if reply["state"] not in ("needs_jobs", "working"):
                return reply
            jobs = items if reply["state"] == "needs_jobs" else None
        raise AssertionError(f"run_children never came to an end: {reply}")

    def _dispatch_children(self, step, items):
        """A job that it dispatches besides these shows up when the views are compared."""
        query = """SELECT id FROM queuety.job
            WHERE (options ->> 'parent_id')::bigint = %s AND id <> ALL (%s::bigint[]) ORDER BY id"""
        ids = [row.id for row in self.world.db.rows(query, self.job.id, list(self.jobs.by_id))]
        missing = [position for position, child in enumerate(step.children) if child is None]
        self.world.log.append(f"    children {ids}")
        assert len(ids) == len(missing)
        for position, id in zip(missing, ids, strict=True):
            self.world.note_dispatch(id, items[position])
            step.children[position] = self.jobs.by_id[id]
            step.children[position].parent = self.job

    def _finish_run(self, name, step):
        for position, child in enumerate(step.children):
            if child.status == "completed":
                step.results.setdefault(position, child.result)
        if len(step.results) == len(step.children):
            self._finish(name, [result for _, result in sorted(step.results.items())])
        else:
            self._finish(name, error="JobFailed")

    def _note_early_results(self, name, step):
        """A parent that has woken too early may store some results before it finds that out."""
        query = """SELECT position - 1 FROM queuety.child
            WHERE job_id = %s AND name = %s AND result_bytes IS NOT NULL"""
        for (position,) in self.world.db.rows(query, self.job.id, name):
            if position not in step.results:
                assert step.children[position].status == "completed"
                step.results[position] = step.children[position].result

    def _begin(self, name, step):
        """Returns the step that has this name from now on."""
        self.job.gain_steps()
        return self.steps.by_name.setdefault(name, step)

    def _finish(self, name, result=None, error=None):
        self.steps.finish(name, result, error)
        self.job.attempts, self.job.is_retried = 1, False

    def _result(self, name, outcome):
        if not outcome.get("is_large"):
            return outcome.get("result")
        page = self.world.db.value("SELECT queuety.step_values(%s, %s)", self.job.id, name)
        assert page["next"] is None
        return page["values"] if self.steps.by_name[name].kind == "run" else page["values"][0]

    def _check(self, name, outcome):
        step = self.steps.by_name[name]
        assert outcome["state"] == ("finished" if step.is_finished else "waiting"), (name, step)
        error = (outcome.get("error") or {}).get("type")
        assert error == step.error, (name, step)
        if step.is_finished and not error:
            assert self._result(name, outcome) == step.result, (name, step)
