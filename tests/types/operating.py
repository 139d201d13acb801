"""Right and wrong calls of the methods that find and repair jobs, checked as calls.py is."""

from typing import assert_type

from queuety_pg import JobRecord, Queuety

app = Queuety()


def right(job: JobRecord) -> None:
    assert_type(app.jobs(), list[JobRecord])
    app.jobs(status="buried", payload={"order": 4321}, limit=10, before=job.id)
    app.jobs(status=job.status, batch_id=job.batch_id, state="blocked", failed=True)
    assert_type(app.run_now(1), bool)
    assert_type(app.set_payload(1, {"order": 4321}), bool)
    assert_type(app.rerun(1), int)
    assert_type(app.skip(1), bool)
    assert_type(app.discard(1), bool)


async def right_and_async() -> None:
    assert_type(await app.ajobs(search="ada"), list[JobRecord])
    assert_type(await app.arun_now(1), bool)
    assert_type(await app.aset_payload(1, [1]), bool)
    assert_type(await app.arerun(1), int)
    assert_type(await app.askip(1), bool)
    assert_type(await app.adiscard(1), bool)


async def wrong(job: JobRecord) -> None:
    app.jobs("emails")  # type: ignore
    app.jobs(status="failed")  # type: ignore
    app.jobs(state="buried")  # type: ignore
    app.jobs(batch=7)  # type: ignore
    await app.ajobs(search=7)  # type: ignore
    app.set_payload(1)  # type: ignore
    app.discard(job)  # type: ignore
    await app.askip([1, 2])  # type: ignore
