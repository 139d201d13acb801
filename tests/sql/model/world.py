"""A database beside the model of it, with a log of what has been done to both."""

from psycopg.types.json import Jsonb

from tests.sql.model.jobs import Jobs
from tests.sql.model.limits import Limits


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
        rows = self.db.rows("SELECT id, status, attempts FROM queuety_jobs")
        expected = {(job.id, job.status, job.attempts) for job in self.jobs.by_id.values()}
        differing = sorted(expected.symmetric_difference(map(tuple, rows)))
        assert not differing and len(rows) == len(expected), f"the view differs: {differing}"
