"""Large values, and values that do not survive JSON."""

from pathlib import Path

from queuety_pg import current_job
from tests.apps.basic import app
from tests.support.journal import note, pass_gate


@app.handler("length")
def length(payload):
    note("ran", id=current_job().id)
    return len(payload)


@app.handler("make")
def make(size):
    note("ran", id=current_job().id)
    return "x" * size


@app.handler("floats")
def floats(count):
    return [n / 7 for n in range(count)]


@app.handler("opaque")
def opaque(payload):
    return {"file": Path("/a"), "lock": NotImplemented}


@app.handler("after_commit")
def after_commit(payload):
    with current_job().transaction():
        pass
    note("committed", id=current_job().id)
    pass_gate("main")
    return "late"


@app.handler("read_parent")
def read_parent(parent_id):
    return app.get(parent_id).result
