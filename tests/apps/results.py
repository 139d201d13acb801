"""Handlers that commit their results, and that read those of others."""

import os
import signal
from contextlib import suppress
from decimal import Decimal

import psycopg

from queuety_pg import Queuety, current_job
from tests.support.journal import note, pass_gate

app = Queuety()


def value_of(name):
    return {"huge": "x" * 9 * 2**20, "opaque": [Ellipsis]}.get(name, name)


def go_on(payload):
    if payload.get("then") == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if payload.get("then") == "raise":
        raise ValueError
    if payload.get("then") == "wait":
        pass_gate("main")
        note("ran on")
    return payload.get("returns")


@app.handler("commit")
def commit(payload):
    with current_job().transaction() as conn:
        conn.execute("SET LOCAL client_encoding = LATIN1; SET LOCAL search_path = ''")
        current_job().set_result("overwritten")
        current_job().set_result(value_of(payload["value"]))
    return go_on(payload)


@app.handler("commit_async")
async def commit_async(payload):
    async with current_job().transaction():
        current_job().set_result(value_of(payload["value"]))
    return go_on(payload)


@app.handler("roll_back")
def roll_back(payload):
    transaction = current_job().transaction()
    with transaction:
        current_job().set_result("rolled back")
        raise psycopg.Rollback
    with suppress(ValueError), transaction:
        current_job().set_result("abandoned")
        raise ValueError
    with transaction:
        pass
    return payload.get("returns")


@app.handler("set_outside", max_attempts=1)
def set_outside(payload):
    current_job().set_result(1)


@app.handler("return")
def return_value(name):
    return value_of(name)


@app.handler("parents", max_attempts=1)
def parents(payload):
    return current_job().parent_results()


@app.handler("add_parents", max_attempts=1)
async def add_parents(payload):
    return sum(await current_job().aparent_results(Decimal))


@app.handler("add_members", max_attempts=1)
def add_members(payload):
    return sum(app.batch_results(payload["batch_id"], Decimal))


@app.handler("members", max_attempts=1)
async def members(payload):
    return await app.abatch_results(payload["batch_id"])


@app.handler("return_late")
def return_late(value):
    with current_job().transaction():
        pass
    note("committed")
    pass_gate("main")
    return value
