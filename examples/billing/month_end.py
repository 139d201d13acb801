"""Dispatches a month's billing, and waits for some of it."""

from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from billing import Address, app, price, render, send_code, total, usage

from queuety_pg import JobFailed

customer, issued = UUID(int=7), datetime(2030, 1, 1, tzinfo=UTC)
here = Path.cwd()

# chain(price.s(...), render.s(here)).delay()
ada = Address(name="Ada", country="NO")
priced = app.chain([price.prepare(customer, Decimal("80.00"), issued, ada), render.prepare(here)])
print(repr(price.wait(priced.dispatch(), timeout=60)))

# chord(usage.s(calls, rate) for calls in ...)(total.s(report))
accounts = [usage.prepare(calls, Decimal("0.01")) for calls in range(100)]
app.create_batch(accounts).then(total.prepare(here / "total.txt")).dispatch()

try:
    nowhere = Address(name="Nemo", country="XX")
    price.wait(price.dispatch(customer, Decimal(1), issued, to=nowhere), timeout=60)
except JobFailed as error:
    print(f"{error.job.status} after {error.job.attempts} attempts: {error}")

try:  # no worker serves the queue `sms`
    send_code.wait(send_code.dispatch("555-0100"), timeout=60)
except JobFailed as error:
    print(f"{error.job.status}: {error}")
