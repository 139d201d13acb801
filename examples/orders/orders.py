from dataclasses import dataclass
from datetime import timedelta

from psycopg import Connection

from queuety_pg import Queuety, SignalTimeout, current_job

app = Queuety()


@dataclass
class Order:
    id: int
    items: list[str]
    cents: int


@app.task(max_attempts=10)
def fulfil(order: Order) -> str:
    job = current_job()
    payment = job.step("charge", call_gateway, f"charge-{order.id}", order.cents)
    job.transaction_step("book", book, order.id, payment, order.cents, "paid")

    try:
        is_approved = job.receive("approval", timeout=timedelta(days=3)) is True
    except SignalTimeout:
        is_approved = False
    if not is_approved:
        return job.run("refund", refund.prepare(order))

    labels = job.run("labels", [print_label.prepare(order.id, item) for item in order.items])
    job.transaction_step("ship", ship, order.id, labels)
    return "shipped"


@app.task(max_attempts=10)
def refund(order: Order) -> str:
    job = current_job()
    payment = job.step("repay", call_gateway, f"refund-{order.id}", -order.cents)
    job.transaction_step("book", book, order.id, payment, -order.cents, "refunded")
    return "refunded"


@app.task
def print_label(order_id: int, item: str) -> str:
    return f"{item} for order {order_id}"


def call_gateway(idempotency_key: str, cents: int) -> str:
    """A crash before its step is stored repeats this call, so the gateway needs the key."""
    print(f"The gateway moves {cents} cents for {idempotency_key}")
    return f"payment:{idempotency_key}"


# These two commit with their steps, so each writes exactly once.


def book(conn: Connection, order_id: int, payment: str, cents: int, state: str) -> None:
    conn.execute("INSERT INTO ledger VALUES (%s, %s, %s)", [order_id, payment, cents])
    conn.execute("UPDATE orders SET state = %s WHERE id = %s", [state, order_id])


def ship(conn: Connection, order_id: int, labels: list[str]) -> None:
    conn.execute("INSERT INTO parcels SELECT %s, unnest(%s::text[])", [order_id, labels])
    conn.execute("UPDATE orders SET state = 'shipped' WHERE id = %s", [order_id])
