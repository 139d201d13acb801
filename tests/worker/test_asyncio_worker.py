"""`async with app.worker()`: a worker inside the caller's event loop."""

import asyncio
import threading

import pytest

from queuety_pg import (
    DatabaseUnavailable,
    InvalidInput,
    JobFailed,
    Queuety,
    SchemaError,
    current_job,
)
from tests.support.waiting import PATIENCE, until


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


def test_async_jobs_run_on_the_callers_loop_and_sync_ones_beside_it(app, db):
    events = []
    app.on_startup(lambda: events.append("start"))
    app.on_shutdown(lambda: events.append("stop"))
    app.register("sync", lambda payload: threading.get_ident())

    @app.handler("async")
    async def on_loop(payload):
        events.append("job")
        async with current_job().transaction():
            return [id(asyncio.get_running_loop()), await app.adispatch("sync")]

    async def main():
        elsewhere = await app.adispatch("sync", queue="elsewhere")
        async with app.worker():
            job_id = await app.adispatch("async")
            # Its transaction completes it, and the result follows.
            loop, child = await asyncio.to_thread(until, lambda: db.job(job_id).result)
            assert loop == id(asyncio.get_running_loop())
            assert await app.await_(child) != threading.get_ident()
        assert db.job(elsewhere).status == "pending"

    run(main())
    assert events == ["start", "job", "stop"]
    assert db.value("SELECT count(*) FROM queuety.worker") == 0


@pytest.mark.parametrize(("grace", "outcome"), [(30, ("completed", 1)), (0, ("pending", 0))])
def test_leaving_waits_for_running_jobs_for_the_grace(dsn, db, grace, outcome):
    started, leaving = asyncio.Event(), asyncio.Event()

    async def slow(payload):
        started.set()
        await leaving.wait()
        await asyncio.sleep(0.3 if grace else PATIENCE)

    async def main():
        with pytest.raises(LookupError, match="the host's own"):
            async with app.worker():
                await started.wait()
                leaving.set()
                raise LookupError("the host's own")

    with Queuety(dsn, shutdown_grace=grace) as app:
        app.register("slow", slow)
        job_id = app.dispatch("slow")
        run(main())
    assert (db.job(job_id).status, db.job(job_id).attempts) == outcome


def test_cancelling_the_host_task_shuts_the_worker_down(app, db):
    stopped = []
    app.on_shutdown(lambda: stopped.append(db.value("SELECT count(*) FROM queuety.worker")))
    app.register("noop", lambda payload: None)

    async def host():
        async with app.worker():
            await asyncio.Future()

    async def main():
        task = asyncio.create_task(host())
        await app.await_(await app.adispatch("noop"))
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    run(main())
    assert stopped == [0]


def test_time_limits_hold(app):
    app.register("async", asyncio.sleep, timeout=0.1, max_attempts=1)
    app.register("sync", lambda seconds: until(lambda: False), timeout=0.1, max_attempts=1)

    async def main():
        async with app.worker():
            for job_id in await app.abatch([("async", PATIENCE), "sync"]):
                with pytest.raises(JobFailed, match="JobTimeout"):
                    await app.await_(job_id)

    run(main())


def test_a_job_that_cannot_be_interrupted_keeps_its_claim_until_it_returns(app, db, caplog):
    release = threading.Event()
    app.register("stuck", lambda payload: release.wait(PATIENCE), timeout=0.1, max_attempts=1)
    app.register("echo", lambda payload: payload)

    async def main():
        async with app.worker():
            job_id = await app.adispatch("stuck")
            await asyncio.to_thread(until, lambda: "told to stop and has not" in caplog.text)
            assert await app.await_(await app.adispatch("echo", 7)) == 7
            assert db.job(job_id).status == "processing"
            release.set()
            with pytest.raises(JobFailed, match="JobTimeout"):
                await app.await_(job_id)

    run(main())


def test_a_blocked_loop_keeps_its_lease_and_a_lost_lease_is_replaced(dsn, db):
    def seen_at():
        return db.rows("SELECT seen_at FROM queuety.worker")

    async def main():
        async with app.worker():
            db.wait_until_asleep()
            before = seen_at()
            until(lambda: seen_at() > before)  # without once yielding to the loop
            db.execute("UPDATE queuety.worker SET is_lost = true")
            assert await app.await_(await app.adispatch("echo", 7)) == 7

    with Queuety(dsn, stale_timeout=1, poll_interval=0.5) as app:
        app.register("echo", lambda payload: payload)
        run(main())


def test_a_worker_that_cannot_start_says_why_at_once(empty_dsn, tmp_path):
    async def enter(app, **options):
        async with app.worker(**options):
            pytest.fail("the block must not run")

    for dsn, error in ((empty_dsn, SchemaError), (f"host={tmp_path}", DatabaseUnavailable)):
        with Queuety(dsn) as app:
            with pytest.raises(error):
                run(enter(app))
            with pytest.raises(InvalidInput, match="concurrency"):
                run(enter(app, concurrency=0))
