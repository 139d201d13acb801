"""A worker that speaks the protocol of steps."""

from psycopg.types.json import Json

from tests.support.database import SqlWorker


class StepWorker(SqlWorker):
    def __init__(self, db, handlers=("h",), queues=("default",)):
        super().__init__(db, handlers, queues)
        db.execute("SELECT queuety.support_steps(%s)", self.id)

    def entry(self, job_id, name, kind="step", **details):
        return {"id": job_id, "claim": self.claims[job_id], "name": name, "kind": kind, **details}

    def store(self, *entries):
        return self.db.value("SELECT queuety.store_steps(%s)", Json(entries))

    def step(self, job_id, name, result=None):
        return self.store(self.entry(job_id, name, result=result))[0]

    def sleep(self, job_id, name, seconds):
        return self.store(self.entry(job_id, name, "sleep", seconds=seconds))[0]

    def receive(self, job_id, name, seconds=None, signal=None):
        entry = self.entry(job_id, name, "receive", signal=signal or name, seconds=seconds)
        return self.store(entry)[0]

    def suspend(self, job_id, *waits):
        self.report(job_id, "waiting", waits=waits)

    def wait_for_signal(self, job_id, name="go", seconds=None):
        assert self.receive(job_id, name, seconds)["state"] == "waiting"
        self.suspend(job_id, name)


def signal(connection, job_id, name="go", value=None):
    query = "SELECT queuety_signal(%s, %s, %s::jsonb)"
    return connection.execute(query, [job_id, name, Json(value)]).fetchone()[0]
