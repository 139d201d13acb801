"""A busy service: it dispatches, reads and cancels until its input ends, and prints what it made.

It catches no error, so one failed call ends it.
"""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import count

import psycopg

from tests.release.app import Invoice, app

is_stopping = threading.Event()


def dispatch():
    ids = []
    with psycopg.connect(os.environ["QUEUETY_DSN"], autocommit=True) as conn:
        for n in count():
            if is_stopping.is_set():
                return ids
            with conn.transaction(), app.using(conn):
                ids.append(parent := app.dispatch("echo", n, unique=True))
                ids.append(app.dispatch("echo_async", after=parent))
            ids += app.batch(["echo", "flaky", "wrapped", "transactional"])
            ids.append(app.dispatch("echo", concurrency_group=f"g{n % 3}", concurrency_limit=2))
            ids.append(app.dispatch("echo", rate_limit=(1000, 0.1), rate_key=f"k{n % 3}"))
            ids.append(Invoice.dispatch(date(2030, 1, 1)))
            app.create_batch(["echo"]).then("echo").dispatch()
            assert app.cancel(app.dispatch("echo", delay=3600))
            app.wait(parent)


def read():
    with psycopg.connect(os.environ["QUEUETY_DSN"], autocommit=True) as conn:
        columns = ", ".join(c.name for c in conn.execute("TABLE queuety_jobs").description)
        while not is_stopping.is_set():
            conn.execute(f"SELECT {columns} FROM queuety_jobs WHERE id = 1", prepare=True)
            # PostgreSQL refuses a prepared `*` once the view has gained a column.
            conn.execute("SELECT * FROM queuety_jobs WHERE id = 1", prepare=False)
            conn.execute("SELECT queuety.inspect(1), queuety.list_budgets()")
            conn.execute("SELECT * FROM queuety_batches WHERE id = 1")


if __name__ == "__main__":
    with ThreadPoolExecutor() as threads:
        dispatching, reading = threads.submit(dispatch), threads.submit(read)
        sys.stdin.read()
        is_stopping.set()
    reading.result()
    print(json.dumps(dispatching.result()))
