"""A database beside the model of it, with a log of what has been done to both."""

import psycopg
from psycopg.types.json import Jsonb

from tests.sql.model.jobs import Jobs
from tests.sql.model.limits import Limits

# No worker serves the queue of the batches' callbacks, and they are no jobs of the model.
STATE = """SELECT
    ARRAY(SELECT json_build_array(id, status, attempts, payload, batch_id, ARRAY(
            SELECT json_build_array(action, old_payload, new_job_id) FROM queuety_actions
            WHERE job_id = j.id AND actor = session_user ORDER BY number))
        FROM queuety_jobs j WHERE queue <> 'callbacks') AS jobs,
    ARRAY(SELECT json_build_array(id, completed, buried, cancelled, finished_at IS NOT NULL, ARRAY(
            SELECT handler FROM queuety.job
            WHERE queue = 'callbacks' AND (payload -> 'batch_id')::bigint = b.id ORDER BY handler))
        FROM queuety_batches b ORDER BY id) AS batches,
    ARRAY(SELECT job_id FROM queuety_actions EXCEPT SELECT id FROM queuety_jobs) AS strays"""


class World:
    def __init__(self, db):
        self.db, self.jobs, self.log = db, Jobs(), []
        self.limits = Limits(self.jobs)
        self.connections = []  # besides db's own, on which a transaction may be open
        db.execute("LISTEN queuety_jobs; LISTEN queuety_room")

    def call(self, function, *arguments, on=None):
        """Its text has a %s for each argument. `on` is a connection that does not commit it."""
        shown = tuple(repr(getattr(each, "obj", each))[:600] for each in arguments)
        self.log.append((f"on connection {on.info.backend_pid}: " if on else "") + function % shown)
        values = [Jsonb(each) if isinstance(each, dict | list) else each for each in arguments]
        return (on or self.db.connection).execute(f"SELECT {function}", values).fetchone()[0]

    def try_call(self, function, *arguments, on=None):
        """Returns the SQLSTATE of a refusal in place of a result. Any transaction goes on."""
        try:
            if on:
                on.execute("SELECT")  # Without a transaction to nest in, the block would commit.
            with (on or self.db.connection).transaction():
                return self.call(function, *arguments, on=on)
        except psycopg.Error as error:
            if error.sqlstate not in ("QP001", "QP004"):
                raise
            return error.sqlstate

    def run(self, call):
        """Makes one of the package's own calls."""
        self.log.append(call.expression % tuple(call.parameters))
        return call.decode(self.db.value(call.sql, *call.parameters))

    def end_transaction(self, connection, commits):
        ending = connection.commit if commits else connection.rollback
        self.log.append(f"on connection {connection.info.backend_pid}: {ending.__name__}")
        ending()

    def close(self):
        for connection in self.connections:
            connection.rollback()

    def take_notifications(self):
        return list(self.db.connection.notifies(timeout=0))

    def pass_time(self, seconds):
        self.log.append(f"{seconds} s pass")
        self.db.pass_time(seconds)
        self.jobs.now += seconds
        self.jobs.wake()

    def compare(self):
        jobs, batches, with_stray_actions = self.db.rows(STATE)[0]
        expected = [
            [job.id, job.status, job.attempts, job.payload, job.batch and job.batch.id, job.actions]
            for job in self.jobs.by_id.values()
        ]
        assert_same("jobs", jobs, expected)
        assert_same("batches", batches, [batch.summary() for batch in self.jobs.batches.values()])
        assert not with_stray_actions, f"these are gone, but not their record: {with_stray_actions}"


def assert_same(what, rows, expected):
    found = [row for row in rows if row not in expected]
    missed = [row for row in expected if row not in rows]
    assert not (found or missed), f"the {what} differ: found {found}, expected {missed}"
    assert len(rows) == len(expected), f"some {what} are there twice: {rows}"
