"""Tasks on a real worker."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest

from queuety_pg import InvalidInput
from tests.apps import tasks
from tests.apps.tasks import Address, Receipt, charge, halve, invoice

OSLO = Address(city="Oslo", since=datetime(2020, 1, 2, tzinfo=UTC))


@pytest.fixture(autouse=True)
def _tasks_app(dsn):
    tasks.app.internals.connector.override(dsn=dsn)
    yield
    tasks.app.close()


def test_arguments_and_results_come_back_as_annotated(db, flush):
    user = uuid4()
    from_python = invoice.dispatch(user, Decimal("0.10"), to=OSLO)
    from_sql = db.value("""SELECT queuety_dispatch('halve', '{"amount": 12345678901234567.89}')""")
    assert tasks.app.get(from_python).payload.keys() == {"user", "amount", "to"}
    flush("tasks", "--queue", "billing,default")

    expected = Receipt(user, Decimal("0.20"), [OSLO], Path("/invoices/Oslo"))
    assert invoice.wait(from_python) == expected
    assert asyncio.run(halve.await_(from_sql)) == Decimal("6172839450617283.945")
    with pytest.raises(
        InvalidInput, match=r"is a job of halve, not of tests\.apps\.tasks\.invoice"
    ):
        invoice.wait(from_sql)


def test_a_payload_that_no_longer_fits_fails_its_attempt_and_names_the_argument(app, flush):
    misfits = {
        "argument 'amount' is missing": {},
        "argument 'amount': Invalid decimal string": {"amount": "much"},
        "the function has no argument 'amuont'": {"amount": 1, "amuont": 2},
        "Expected `object`, got `array`": [1],
    }
    ids = {error: app.dispatch("halve", payload) for error, payload in misfits.items()}
    flush("tasks")
    for error, id in ids.items():
        job = app.get(id)
        assert (job.status, job.attempts) == ("pending", 1)
        assert job.last_error == f"InvalidInput: the payload does not fit halve: {error}"


def test_the_burial_hook_gets_the_exception_and_the_arguments(app, flush, journal):
    charge.dispatch(Decimal("1.50"))
    app.dispatch("charge", {"amount": "much", "removed": 1})
    flush("tasks")
    assert [entry.payload for entry in journal.entries("layer")] == [{"amount": "1.50"}]
    assert {(e.error, e.amount, e.currency) for e in journal.entries("buried")} == {
        ("PermissionError", "Decimal('1.50')", "EUR"),
        ("InvalidInput", "'much'", "EUR"),
    }
