from dataclasses import dataclass
from typing import Any

from queuety_pg import Bury, Job, Queuety, current_job

app = Queuety()


def move_to(order_id: int, state: str) -> None:
    """The write and the job's completion commit together, so it happens exactly once."""
    with current_job().transaction() as conn:
        conn.execute("UPDATE orders SET state = %s WHERE id = %s", [state, order_id])


@app.handler("place_order")
def place_order(order: dict[str, Any]) -> None:
    reserve = Reserve.prepare(order["id"]).concurrency_group(f"tenant:{order['tenant']}", limit=1)
    steps = [reserve, Charge(order["id"], order["cents"]), SendReceipt(order["id"])]
    with current_job().transaction():
        app.chain(steps).catch(Refuse).dispatch()


@dataclass
class Reserve(Job):
    order_id: int

    def handle(self) -> None:
        move_to(self.order_id, "reserved")


@dataclass
class Charge(Job):
    order_id: int
    cents: int

    rate_limit = (5, 1)

    def handle(self) -> None:
        if self.cents <= 0:
            raise Bury("the payment was declined")
        move_to(self.order_id, "paid")


@dataclass
class SendReceipt(Job):
    order_id: int

    def handle(self) -> None:
        print(f"Thank you for order {self.order_id}")
        move_to(self.order_id, "done")


class Refuse:
    def handle(self, job: Reserve | Charge | SendReceipt) -> None:
        move_to(job.order_id, "refused")
