"""Dispatching the features' jobs, each together with a record of how it should end."""

import math

from psycopg.types.json import Jsonb

from queuety_pg import Queuety

FEATURES = {}  # function: share
SETUP = []  # statements to run before the first job


def feature(share):
    """Registers a function of (work, count) that dispatches about `count` jobs.

    `share` is its part of all jobs. Plain jobs make up the rest.
    """

    def register(function):
        FEATURES[function] = share
        return function

    return register


class Work:
    """A connection to dispatch on. Jobs and their records commit, or roll back, together."""

    def __init__(self, conn, random):
        self.conn, self.random = conn, random
        self.app = Queuety()
        self.count = 0
        self._mixed = []

    def dispatch_portion(self, size, shares):
        for function, share in shares.items():
            function(self, math.ceil(size * share))
            self.conn.commit()
        self.mix([{"handler": "plain"}] * (size - self.count - len(self._mixed)))
        self.random.shuffle(self._mixed)
        self.dispatch(self._mixed)
        self.conn.commit()

    def mix(self, items):
        """Keeps the jobs to be shuffled in among those of other features."""
        self._mixed += items

    def dispatch(self, items, status="completed"):
        ids = self.app.batch(items, conn=self.conn)
        self.expect(ids, status)
        pairs = zip(ids, items, strict=True)
        self.expect_order([(parent, id) for id, item in pairs for parent in item.get("after", [])])
        return ids

    def expect(self, ids, status="completed", payload=None):
        """A status of None allows any ending. A payload is the one that it must end with."""
        self.count += len(ids)
        self.conn.execute(
            """INSERT INTO chaos.expected SELECT DISTINCT unnest(%s::bigint[]), %s, %s::jsonb
            ON CONFLICT (job) DO UPDATE SET status = excluded.status, payload = excluded.payload""",
            [ids, status, payload and Jsonb(payload)],
        )

    def expect_order(self, edges):
        """Each edge is a parent and its child."""
        if columns := [list(column) for column in zip(*edges, strict=True)]:
            query = "INSERT INTO chaos.edge SELECT * FROM unnest(%s::bigint[], %s::bigint[])"
            self.conn.execute(query, columns)

    def expect_follow_up(self, handler, subject, times=1):
        """A callback or a hook, whose subject is the id of its batch or of the buried job."""
        self.conn.execute(
            "INSERT INTO chaos.follow_up VALUES (%s, %s, %s)", [handler, subject, times]
        )

    def column(self, query, *parameters):
        return [row[0] for row in self.conn.execute(query, parameters or None)]

    def members(self, batch):
        """The jobs of a batch that this transaction has created."""
        return self.column("SELECT id FROM queuety.job WHERE batch_id = %s ORDER BY id", batch)
