"""What waits for a skipped job goes on, whatever type it expected."""

from decimal import Decimal

import pytest

from queuety_pg import InvalidInput, current_job
from queuety_pg.testing import drain


@pytest.fixture
def price(app):
    @app.task(name="price")
    def price() -> Decimal:
        return Decimal("1.50")

    return price


def skip(db, job_id):
    assert db.value("SELECT queuety_skip(%s)", job_id)


def test_a_child_and_a_batch_read_none(app, db, price):
    app.register("total", lambda payload: list(map(repr, current_job().parent_results(Decimal))))
    batch_id = app.create_batch([price.prepare(), price.prepare()]).dispatch()
    total = app.dispatch("total", after=[1, 2])
    skip(db, 2)
    drain(app)
    assert db.job(total).result == ["Decimal('1.50')", "None"]
    assert app.batch_results(batch_id, Decimal) == [Decimal("1.50"), None]
    with pytest.raises(InvalidInput, match="it may have been skipped"):
        price.wait(2)


def test_a_parent_with_steps_reads_none(app, db, price):
    app.register("total", lambda _: repr(current_job().run("a", price.prepare().delay(60))))
    total = app.dispatch("total")
    drain(app)
    skip(db, total + 1)
    drain(app)
    assert db.job(total).result == "None"
