"""examples/orders, from the wheel, with its worker killed just before and just after every write.

The example is run as it is. Triggers hold each write as it is about to commit. The test kills the
worker, and then either aborts the write, or lets it commit with nobody left to hear of it.
"""

import os
import re
import shutil
import signal
import subprocess
from collections import Counter

import pytest

from tests.support.database import Database
from tests.support.processes import COMMAND, ROOT, WorkerProcess, is_gone
from tests.support.waiting import until

GATES = """
CREATE TABLE allowed (write text);
CREATE TABLE committed (write text);

CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    this_write text;
BEGIN
    IF TG_TABLE_NAME = 'history' THEN
        this_write := NEW.handler || ' ' || NEW.status;
    ELSE
        SELECT concat_ws(' ', j.handler, NEW.name, NEW.error ->> 'type',
            CASE WHEN NEW.finished_at IS NULL THEN 'begun' END)
        INTO this_write FROM queuety.job j WHERE j.id = NEW.job_id;
    END IF;
    WHILE NOT EXISTS (SELECT FROM public.allowed a WHERE a.write = this_write) LOOP
        PERFORM set_config('application_name', 'held ' || this_write, true), pg_sleep(0.01);
    END LOOP;
    INSERT INTO public.committed VALUES (this_write);
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER hold AFTER INSERT OR UPDATE OF finished_at ON queuety.step
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON queuety.history
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();
"""
SESSIONS = "FROM pg_stat_activity WHERE datname = current_database()"
ORDER = "INSERT INTO orders (tenant, items, cents) VALUES ('acme', '{lamp, desk}', %s)"


class Shop:
    def __init__(self, db, folder, site):
        self.db, self._folder, self._site = db, folder, site
        self._lives = []
        self._start_worker()

    def _start_worker(self):
        flags = ["--poll-interval", 0.05, "--retry-backoff", 0]
        self.worker = WorkerProcess(
            ["work", "--app", "orders:app", *flags],
            self._folder / f"{len(self._lives)}.log",
            self._folder,
            COMMAND,
            PYTHONPATH=self._site,
            QUEUETY_DSN=self.db.dsn,
        )
        self._lives.append(self.worker)

    @property
    def log(self):
        return "".join(worker.log for worker in self._lives)

    def kill_around(self, *writes):
        query = "SELECT count(*) FROM committed WHERE write = %s"
        for write in writes:
            earlier = self.db.value(query, write)
            self._kill_processes_before(write)
            assert self.db.value(query, write) == earlier, write
            self._kill_worker_after(write)
            assert self.db.value(query, write) > earlier, write
            self._start_worker()

    def _sessions_held_at(self, write):
        query = f"SELECT array_agg(pid) {SESSIONS} AND application_name = 'held ' || %s"
        return self.db.value(query, write)

    def _kill_processes_before(self, write):
        """The supervisor is left to replace them."""
        until(lambda: self._sessions_held_at(write))
        processes = self.worker.children()
        for process in processes:
            process.send_signal(signal.SIGKILL)
        until(lambda: all(is_gone(process.pid) for process in processes))
        for session in self._sessions_held_at(write):
            assert self.db.value("SELECT pg_terminate_backend(%s, 40000)", session)

    def _kill_worker_after(self, write):
        """With its supervisor, so that only its lease tells of its death."""
        until(lambda: self._sessions_held_at(write))
        processes = self.worker.children()
        self.worker.kill()
        until(lambda: all(is_gone(process.pid) for process in processes))
        self.db.execute("INSERT INTO allowed VALUES (%s)", write)
        until(lambda: not self._sessions_held_at(write))
        self.db.execute("UPDATE queuety.worker SET stale_timeout = '0'; SELECT queuety_recover()")

    def wait_until_suspended(self, order_id):
        query = """SELECT job_id FROM orders
            WHERE id = %s AND (queuety.inspect(job_id) -> 'is_suspended')::boolean"""
        return until(lambda: self.db.rows(query, order_id))[0].job_id


@pytest.fixture
def shop(site, empty_dsn, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "orders", tmp_path / "orders")
    environment = os.environ | {"PYTHONPATH": str(site), "QUEUETY_DSN": empty_dsn}
    migrate = [site / "bin" / "queuety-pg", "migrate", "--app", "orders:app"]
    subprocess.run(migrate, cwd=folder, env=environment, check=True)
    db = Database(empty_dsn)
    with db.connection:
        db.execute((folder / "schema.sql").read_text() + GATES)
        shop = Shop(db, folder, site)
        yield shop
        shop.worker.kill()
        print(shop.log[-5000:])  # shown if the test failed


def test_the_example_survives_a_kill_before_and_after_every_write(shop):
    db = shop.db
    db.execute(ORDER, 1200)
    shop.kill_around("orders.fulfil charge", "orders.fulfil book", "orders.fulfil approval begun")
    approved = shop.wait_until_suspended(1)
    db.execute("SELECT queuety_signal(%s, 'approval', 'true')", approved)
    shop.kill_around(
        "orders.fulfil approval",
        "orders.fulfil labels begun",
        "orders.print_label completed",
        "orders.fulfil labels",
        "orders.fulfil ship",
        "orders.fulfil completed",
    )

    # Up to its approval, this order's path is the one above.
    db.execute("DELETE FROM allowed WHERE write = 'orders.fulfil completed'")
    db.execute(ORDER, 300)
    refunded = shop.wait_until_suspended(2)
    db.execute("UPDATE queuety.step SET deadline = now() WHERE finished_at IS NULL")
    db.make_due()
    shop.kill_around(
        "orders.fulfil approval SignalTimeout",
        "orders.fulfil refund begun",
        "orders.refund repay",
        "orders.refund book",
        "orders.refund completed",
        "orders.fulfil refund",
        "orders.fulfil completed",
    )

    assert (db.wait_for(approved).result, db.wait_for(refunded).result) == ("shipped", "refunded")
    assert db.rows("SELECT state FROM orders ORDER BY id") == [("shipped",), ("refunded",)]
    assert db.rows("SELECT * FROM ledger ORDER BY order_id, payment") == [
        (1, "payment:charge-1", 1200),
        (2, "payment:charge-2", 300),
        (2, "payment:refund-2", -300),
    ]
    assert db.rows("SELECT * FROM parcels") == [(1, "lamp for order 1"), (1, "desk for order 1")]
    jobs = Counter(job.handler for job in db.rows("SELECT handler FROM queuety_jobs"))
    assert jobs == {"orders.fulfil": 2, "orders.print_label": 2, "orders.refund": 1}
    # A step runs again after the kill before its write, and never after the write.
    calls = Counter(re.findall(r"The gateway moves .* for (\S+)", shop.log))
    assert calls == {"charge-1": 2, "charge-2": 1, "refund-2": 2}
