"""A test's view of its database."""

import atexit
import secrets
from contextlib import contextmanager
from functools import cache
from urllib.parse import urlsplit

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb

from tests.support.waiting import until


def with_database(dsn, name):
    if "://" in dsn:
        return urlsplit(dsn)._replace(path=f"/{name}").geturl()
    return make_conninfo(dsn, dbname=name)


@cache
def _admin(server_dsn):
    """One connection for all tests, since a new backend costs a third as much as a new database."""
    connection = psycopg.connect(server_dsn, autocommit=True)
    atexit.register(connection.close)
    return connection


@contextmanager
def scratch_database(server_dsn, template="template0"):
    name = f"queuety_test_{secrets.token_hex(6)}"
    admin = _admin(server_dsn)
    create = sql.SQL("CREATE DATABASE {} TEMPLATE {} STRATEGY FILE_COPY")  # the quicker way
    admin.execute(create.format(sql.Identifier(name), sql.Identifier(template)))
    try:
        yield with_database(server_dsn, name)
    finally:
        admin.execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(name)))


class Database:
    """An autocommit connection with short ways to ask it things."""

    def __init__(self, dsn):
        self.dsn = dsn
        self.connection = psycopg.connect(dsn, autocommit=True, row_factory=namedtuple_row)

    def execute(self, query, *parameters):
        return self.connection.execute(query, parameters or None)

    def rows(self, query, *parameters):
        return self.execute(query, *parameters).fetchall()

    def value(self, query, *parameters):
        return self.rows(query, *parameters)[0][0]

    def job(self, job_id):
        return self.rows("SELECT * FROM queuety_jobs WHERE id = %s", job_id)[0]

    def count(self, status):
        return self.value("SELECT count(*) FROM queuety_jobs WHERE status = %s", status)

    def wait_for(self, job_id, status="completed"):
        until(lambda: self.job(job_id).status == status)
        return self.job(job_id)

    def wait_until_drained(self):
        until(lambda: not self.value("SELECT EXISTS (SELECT FROM queuety.job)"))

    def wait_until_listening(self, workers=1):
        query = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND application_name = 'queuety-pg listener' AND state = 'idle' AND query <> ''
            AND query_start < now() - interval '0.1 s'"""
        until(lambda: self.value(query) >= workers)

    def wait_until_asleep(self, workers=1):
        """Until so many worker processes listen, and have nothing more to claim."""
        self.wait_until_listening(workers)
        query = """SELECT count(*) FROM queuety.worker
            WHERE name <> 'test' AND asleep_since < now() - interval '0.1 s'"""
        until(lambda: self.value(query) >= workers)

    def wait_until_blocked(self, sessions=1):
        query = """SELECT count(*) FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock'"""
        until(lambda: self.value(query) >= sessions)

    def make_due(self):
        """Skips every delay, backoff, sleep and timeout."""
        self.execute("""
            UPDATE queuety.step SET deadline = now() WHERE finished_at IS NULL AND deadline > now();
            UPDATE queuety.job SET available_at = now() WHERE available_at > now();
            SELECT queuety.note_arrivals(array_agg(id)) FROM queuety.job WHERE lane < 0""")

    def pass_time(self, seconds):
        """Moves back every time that claims go by. Leases stay as they are."""
        times = {
            "job": "available_at",
            "rate_entry": "taken_at",
            "rate_window": "closed_at",
            "arrival": "first_at",
            "lane": "turn_at first_at waiting_since",
            "gate": "opens_at created_at first_waiting",
            "reservation": "changed_at",
            "step": "deadline",
            "signal": "sent_at",
            "run": "ended_at",
            "wake_check": "due_at",
        }
        for table, columns in times.items():
            moves = [f"{name} = {name} - interval '{seconds:f} s'" for name in columns.split()]
            self.execute(f"UPDATE queuety.{table} SET {', '.join(moves)}")
        self.execute(
            """UPDATE queuety.reopening SET due_at = greatest(now(), due_at - %s * interval '1 s')
            WHERE isfinite(due_at)""",
            seconds,
        )
        self.execute(f"""
            UPDATE queuety.job SET options = queuety.with_deadline(
                options, queuety.deadline_in(options) - interval '{seconds:f} s')
            WHERE options ? 'expires_at';
            UPDATE queuety.expiry SET due_at = due_at - interval '{seconds:f} s';
            DELETE FROM queuety.expiry_sweep""")

    def keep_waits_short(self):
        """Keeps a stall of the machine from counting as time that has passed at a full limit.

        After a second of that, a lane is parked and a reservation may lapse.
        """
        for table, column in (("lane", "waiting_since"), ("reservation", "changed_at")):
            self.execute(f"""UPDATE queuety.{table} SET {column} = now() + interval '20 s'
                WHERE {column} BETWEEN now() - interval '4 s' AND now()""")


class SqlWorker:
    """A worker that speaks the SQL protocol a step at a time, and runs nothing."""

    def __init__(self, db, handlers, queues=("default",), concurrency=10):
        self.db = db
        self.id = db.value(
            "SELECT queuety.register_worker('test', %s, %s, %s, '1 hour')",
            queues and list(queues),
            list(handlers),
            concurrency,
        )
        self.claims = {}
        self.reply = {"cursor": None}

    def exchange(self, slots=0, look_ahead=0, reports=(), cursor=None):
        self.reply = self.db.value(
            "SELECT queuety.exchange(%s, %s, %s, %s, reports => %s)",
            self.id,
            slots,
            look_ahead,
            cursor and Jsonb(cursor),
            Jsonb(list(reports)),
        )
        ids = [job[0] for job in self.reply["jobs"]]
        self.claims |= dict.fromkeys(ids, self.reply["claim"])
        return ids

    def claim(self, slots=1, look_ahead=0):
        """Keeps lanes' turns but no bookmarks, which depend on timing."""
        cursor = self.reply["cursor"] and self.reply["cursor"] | {"bookmarks": {}}
        return self.exchange(slots, look_ahead, cursor=cursor)

    def report(self, job_id, outcome, **details):
        report = {"id": job_id, "claim": self.claims[job_id], "outcome": outcome, **details}
        return self.exchange(reports=[report], cursor=self.reply["cursor"])

    def complete(self, *job_ids):
        until(lambda: not self.try_to_complete(*job_ids)["deferred"])

    def try_to_complete(self, *job_ids):
        return self.db.value(
            "SELECT queuety.exchange(%s, 0, completed => %s::bigint[], claims => %s::bigint[])",
            self.id,
            list(job_ids),
            [self.claims[job_id] for job_id in job_ids],
        )

    def fail(self, job_id, message="boom"):
        return self.report(job_id, "failed", error={"type": "ValueError", "message": message})

    def go_silent(self):
        self.db.execute(
            "UPDATE queuety.worker SET stale_timeout = '0', seen_at = now() WHERE id = %s", self.id
        )
