"""The mix of jobs, and a record of every one that was committed."""

import psycopg

from queuety_pg import Queuety

TABLES = """
    CREATE TABLE committed (id bigint PRIMARY KEY, handler text, parent bigint);
    CREATE TABLE effect (job_id bigint)"""
KINDS = [
    (40, {"handler": "plain"}),
    (25, {"handler": "async"}),
    (4, {"handler": "plain", "payload": {"seconds": 0.02}}),
    (4, {"handler": "async", "payload": {"seconds": 0.02}, "priority": 2}),
    (4, {"handler": "plain", "delay": 1}),
    (3, {"handler": "flaky"}),
    (1, {"handler": "hopeless"}),
    (10, {"handler": "transactional", "payload": {"seconds": 0.05}}),
    (3, {"handler": "plain", "concurrency_group": "narrow", "concurrency_limit": 3}),
    (3, {"handler": "async", "rate_limit": (500, 1)}),
    (3, {"handler": "plain", "unique": True}),
]
CHILDREN_SHARE = 20


def dispatch(dsn, random, count):
    """The jobs and their record commit together."""
    weights, kinds = zip(*KINDS, strict=True)
    items = [
        kind | {"unique_key": str(random.random())} if "unique" in kind else kind
        for kind in random.choices(kinds, weights, k=count - count // CHILDREN_SHARE)
    ]
    with psycopg.connect(dsn) as conn, Queuety(dsn) as app, app.using(conn):
        rows = [(id, i["handler"], None) for id, i in zip(app.batch(items), items, strict=True)]
        parents = random.sample([r[0] for r in rows if r[1] != "hopeless"], count - len(rows))
        children = app.batch({"handler": "plain", "after": parent} for parent in parents)
        rows += [(id, "plain", parent) for id, parent in zip(children, parents, strict=True)]
        with conn.cursor().copy("COPY committed FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
