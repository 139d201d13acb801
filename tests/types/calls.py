"""Right and wrong calls, for mypy and pyright. It is checked, and never run.

Each wrong call has a comment that silences its error. Both checkers report such a comment if it is
not needed, so `make lint` fails when a wrong call is accepted, as when a right one is refused.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import assert_type
from uuid import UUID

from pydantic import BaseModel

from queuety_pg import Job, PendingJob, Queuety, Retry, Task, current_job

app = Queuety()


class Address(BaseModel):
    city: str


@dataclass
class Receipt:
    total: Decimal


@app.task(queue="billing", max_attempts=5, retry_on=(ConnectionError,))
def invoice(user: UUID, amount: Decimal, to: Address | None = None) -> Receipt:
    raise Retry(delay=5)


@app.task
async def fetch(url: str, *, tries: int = 1) -> bytes:
    return url.encode() * tries


@app.task()
def tidy() -> None: ...


@dataclass
class Resize(Job, retry_on=(OSError,)):
    image: int


def right(user: UUID, amount: Decimal, address: Address) -> None:
    assert_type(invoice(user, amount), Receipt)
    assert_type(invoice.dispatch(user, amount, to=address), int)
    assert_type(invoice.dispatch_if(user, user, amount=amount), int | None)
    assert_type(invoice.prepare(user, amount).delay(60), PendingJob[Receipt])
    assert_type(invoice.prepare(user, amount).dispatch(), int)
    assert_type(invoice.prepare(user, amount).when(user).delay(60).dispatch(), int | None)
    assert_type(invoice.dispatch_sync(user, amount), Receipt)
    assert_type(invoice.wait(1, timeout=10), Receipt)
    assert_type(fetch.wait(1), bytes)
    assert_type(fetch.dispatch_sync("a", tries=2), bytes)
    assert_type(tidy.wait(1), None)
    assert_type(Resize.dispatch(7), int)
    assert_type(current_job().parent_results(Receipt), list[Receipt])
    assert_type(app.batch_results(current_job().batch_id, Decimal), list[Decimal | None])
    app.dispatch(tidy, delay=5)
    app.schedule("tidy", tidy, every=60)
    app.chain([fetch.prepare("a"), tidy, Resize(7)]).catch(tidy)
    app.create_batch(fetch.prepare(url) for url in "ab").then(tidy)


async def right_and_async(user: UUID, amount: Decimal) -> None:
    assert_type(await fetch("a"), bytes)
    assert_type(await fetch.await_(await fetch.adispatch("a")), bytes)
    assert_type(await fetch.adispatch_sync("a"), bytes)
    assert_type(await invoice.await_(1), Receipt)
    assert_type(await invoice.adispatch_sync(user, amount), Receipt)


def dispatch_any(task: Task[[], object]) -> int:
    return task.dispatch()


def wrong(user: UUID, amount: Decimal) -> None:
    invoice("ada", amount)  # type: ignore
    invoice.dispatch(user, 1.5)  # type: ignore
    invoice.dispatch(user)  # type: ignore
    invoice.dispatch(user, amount, to={"city": "Oslo"})  # type: ignore
    invoice.dispatch(user, amount, delay=60)  # type: ignore
    invoice.dispatch_if(True, amount, user)  # type: ignore
    invoice.dispatch_unless(True, amount, user)  # type: ignore
    invoice.dispatch_sync(amount, user)  # type: ignore
    invoice.prepare(user, amount, None, None)  # type: ignore
    invoice.wait(1).totl  # type: ignore  # noqa: B018
    invoice.delay(user, amount)  # type: ignore
    fetch.dispatch("a", 2)  # type: ignore
    fetch.dispatch_sync(1)  # type: ignore
    fetch.wait(1).encode()  # type: ignore
    Resize.dispatch("7")  # type: ignore
    dispatch_any(tidy)
    dispatch_any(fetch)  # type: ignore
    app.task(max_retries=3)  # type: ignore
    app.task(max_attempts="3")  # type: ignore
    app.task(retry_on=(int,))  # type: ignore


async def wrong_and_async(user: UUID) -> None:
    await invoice.adispatch(user, user)  # type: ignore
    await invoice.adispatch_if(True, user, user)  # type: ignore
    await invoice.adispatch_unless(True, user, user)  # type: ignore
    await fetch.adispatch_sync(user)  # type: ignore
    (await fetch.await_(1)).encode()  # type: ignore
