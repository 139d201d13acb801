"""Limited jobs that the release dispatched run after an upgrade."""

import psycopg

from queuety_pg.database import schema
from tests.support.database import SqlWorker
from tests.support.waiting import until

DISPATCH = """SELECT queuety_dispatch('echo', concurrency_group => n::text, concurrency_limit => 1)
    FROM generate_series(%s::int, %s) n"""


def test_they_are_carried_over_even_if_they_commit_after_it(old_db):
    running = SqlWorker(old_db, ["echo"])
    old_db.execute(DISPATCH, 1, 1)
    [first] = running.claim()
    behind_it, *waiting = [id for [id] in old_db.rows(DISPATCH, 1, 2500)]

    with psycopg.connect(old_db.dsn) as user:
        [late] = user.execute(DISPATCH, (0, 0)).fetchone()
        schema.migrate(old_db.dsn)
        worker = SqlWorker(old_db, ["echo"])
        until(lambda: worker.claim(1000) == [] and len(worker.claims) == len(waiting))
        until(
            lambda: worker.claim() == [] and old_db.value("SELECT laps > 1 FROM queuety.carry_over")
        )
    until(lambda: worker.claim() == [late])

    running.complete(first)
    until(lambda: worker.claim() == [behind_it])
    until(lambda: worker.claim() == [] and old_db.rows("TABLE queuety.carry_over") == [])
