"""Puts a job with steps into a given state through the worker protocol, with no process."""

import json

from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker


class StagedJob:
    """A job that has been dispatched and claimed."""

    def __init__(self, app, db, handler="fulfil", **options):
        self.db = db
        self.worker = SqlWorker(db, [handler], [options.get("queue", "default")])
        db.execute("SELECT queuety.support_steps(%s)", self.worker.id)
        self.id = app.dispatch(handler, **options)
        self.resume()

    def resume(self):
        assert self.worker.claim() == [self.id]

    def store(self, *entries):
        own = {"id": self.id, "claim": self.worker.claims[self.id], "kind": "step"}
        entries = json.dumps([own | entry for entry in entries])
        replies = self.db.value("SELECT queuety.store_steps(%s::json)", entries)
        assert {reply["state"] for reply in replies} <= {"finished", "waiting"}, replies

    def step(self, name, result=None, seconds=0):
        self.store({"name": name, "result": result, "microseconds": int(seconds * 1e6)})

    def sleep(self, name, seconds):
        self.store({"name": name, "kind": "sleep", "seconds": seconds})

    def receive(self, name, signal=None, seconds=None):
        self.store({"name": name, "kind": "receive", "signal": signal or name, "seconds": seconds})

    def run(self, name, items):
        """Returns the children's ids."""
        call = "SELECT queuety.run_children(%s, %s, %s, %s) ->> 'state'"
        values = self.id, self.worker.claims[self.id], name, Jsonb(items)
        while self.db.value(call, *values) == "working":
            pass
        query = "SELECT * FROM queuety.child WHERE job_id = %s AND name = %s ORDER BY position"
        return [row.child_id for row in self.db.rows(query, self.id, name)]

    def suspend(self, *waits):
        self.worker.report(self.id, "waiting", waits=list(waits))

    def bury(self):
        self.worker.report(self.id, "buried", error={"type": "Bury", "message": "no"})

    def inspect(self):
        return self.db.value("SELECT queuety.inspect(%s)", self.id)


def end_children(db, handler, completed=0, buried=0):
    """In the order of their ids."""
    worker = SqlWorker(db, [handler], concurrency=completed + buried)
    claimed = sorted(worker.claim(completed + buried))
    worker.complete(*claimed[:completed])
    for job_id in claimed[completed:]:
        worker.report(job_id, "buried", error={"type": "Bury", "message": "out of ink"})
    db.execute("SELECT queuety.retire_worker(%s)", worker.id)
