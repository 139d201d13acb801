"""A database beside the model of it, with a log of what has been done to both."""

from psycopg.types.json import Jsonb

from tests.sql.model.jobs import Jobs
from tests.sql.model.limits import Limits


class World:
    def __init__(self, db):
        self.db, self.jobs, self.log = db, Jobs(), []
        self.limits = Limits(self.jobs)
        db.execute("LISTEN queuety_jobs; LISTEN queuety_room")

    def call(self, function, *arguments):
        """Its text has a %s for each argument."""
        self.log.append(function % tuple(map(repr, arguments)))
        values = [Jsonb(each) if isinstance(each, dict | list) else each for each in arguments]
        return self.db.value(f"SELECT {function}", *values)

    def take_notifications(self):
        return list(self.db.connection.notifies(timeout=0))

    def pass_time(self, seconds):
        self.log.append(f"{seconds} s pass")
        self.db.pass_time(seconds)
        self.jobs.now += seconds

    def compare(self):
        rows = self.db.rows("SELECT id, status, attempts FROM queuety_jobs")
        expected = {(job.id, job.status, job.attempts) for job in self.jobs.by_id.values()}
        differing = sorted(expected.symmetric_difference(map(tuple, rows)))
        assert not differing and len(rows) == len(expected), f"the view differs: {differing}"
