"""A worker sends a flood of failures before it has logged them all, and loses no line."""

import asyncio

from queuety_pg import Snooze
from queuety_pg.worker.failures_to_log import FailuresToLog
from tests.unit.attempts import attempt


def test_failures_are_logged_in_order_and_a_few_at_a_time(caplog):
    async def main():
        failures = FailuresToLog()
        failures.add([attempt(), attempt(error=Snooze(1))])
        failures.add([attempt(id=id, error=ValueError()) for id in range(500)])
        first = len(caplog.records)
        await asyncio.sleep(0)
        assert 0 < first < len(caplog.records) < 500
        failures.flush()
        assert [record.job_id for record in caplog.records] == list(range(500))

    asyncio.run(main())
