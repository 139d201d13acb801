"""The async twins of the app's methods."""

import asyncio
from dataclasses import dataclass

import psycopg
import pytest

from queuety_pg import InvalidInput, Job, JobFailed, Queuety, WaitTimeout
from tests.support.database import SqlWorker
from tests.support.waiting import until


@dataclass
class Double(Job):
    number: int

    async def handle(self):
        return 2 * self.number


def test_every_way_to_dispatch(app, db):
    async def main():
        return [
            await app.adispatch("plain", 1, queue="other"),
            *await app.abatch([("plain", 2), Double(3)]),
            await Double.adispatch(4),
            await Double.adispatch_if(True, 5),
            await Double.adispatch_unless(False, 6),
            await Double.prepare(7).adispatch(),
            await app.prepare("plain", 8).aid(),
            await Double(9).with_chain([Double(10)]).adispatch(),
        ]

    payloads = [db.job(id).payload for id in asyncio.run(main())]
    assert payloads == [1, 2, *({"number": n} for n in range(3, 8)), 8, {"number": 9}]
    assert db.count("pending") == 10


def test_what_inserts_no_row(app, db):
    async def main():
        assert await Double.adispatch_if(False, 1) is None
        assert await Double.adispatch_unless(True, 1) is None
        assert await Double.prepare(1).when(False).adispatch() is None
        assert await Double.adispatch_sync(2) == 4
        with pytest.raises(InvalidInput, match="priority"):
            await app.adispatch("plain", priority=9)

    asyncio.run(main())
    assert db.rows("SELECT FROM queuety_jobs") == []


def test_administration(app, db):
    worker = SqlWorker(db, ["plain"])

    async def main():
        job_id = await app.adispatch("plain", max_attempts=1)
        await app.apause("default")
        assert worker.claim() == []
        await app.aresume("default")
        assert worker.claim() == [job_id]
        with pytest.raises(WaitTimeout):
            await app.await_(job_id, timeout=0.01)
        worker.fail(job_id, "boom")
        with pytest.raises(JobFailed, match="boom"):
            await app.await_(job_id)
        assert await app.aburied() == [await app.aget(job_id)]
        assert await app.aretry(job_id) is True
        assert await app.aretry_buried() == await app.arecover() == 0
        assert await app.acancel(job_id) is True
        assert (await app.astats())["cancelled"] == await app.apurge(0) == 1

        batch_id = await app.create_batch(["plain"]).adispatch()
        assert await app.acancel_batch(batch_id) is True
        assert (await app.aget_batch(batch_id)).cancelled == 1

    asyncio.run(main())


def test_migrate_and_close(empty_dsn):
    async def main():
        app = Queuety(empty_dsn)
        await app.amigrate()
        assert (await app.aget(await app.adispatch("plain"))).status == "pending"
        await app.aclose()

    asyncio.run(main())


def test_a_dispatch_that_waits_leaves_the_loop_running(app, db, dsn):
    waiting = """SELECT FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'"""

    async def main():
        async with await psycopg.AsyncConnection.connect(dsn) as conn:
            first = await app.adispatch("plain", unique=True, conn=conn)
            twin = asyncio.create_task(app.adispatch("plain", unique=True))
            await asyncio.to_thread(until, lambda: db.rows(waiting))
        assert await twin == first

    asyncio.run(main())
