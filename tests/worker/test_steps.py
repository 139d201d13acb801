"""Durable steps in real worker processes, together with the queue's other features."""

import asyncio
from contextlib import closing

import psycopg

from queuety_pg import current_job
from tests.support.proxy import Proxy
from tests.support.waiting import until


def wait_until_suspended(db, id):
    query = "SELECT options ? 'waits' AND claim IS NULL FROM queuety.job WHERE id = %s"
    until(lambda: db.value(query, id))


def ran(journal):
    return [entry.name for entry in journal.entries("step")]


def test_a_workflow_is_dispatched_and_signalled_by_triggers(db, start_worker, journal):
    db.execute("""
        CREATE TABLE purchase (job_id bigint, approver text);
        CREATE FUNCTION on_purchase() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP = 'INSERT' THEN NEW.job_id := queuety_dispatch('approve');
            ELSE PERFORM queuety_signal(NEW.job_id, 'approval', to_jsonb(NEW.approver)); END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER on_purchase BEFORE INSERT OR UPDATE ON purchase
        FOR EACH ROW EXECUTE FUNCTION on_purchase()""")
    worker = start_worker("steps", QUEUETY_POLL_INTERVAL=600)
    id = db.value("INSERT INTO purchase DEFAULT VALUES RETURNING job_id")
    wait_until_suspended(db, id)
    with db.connection.transaction(force_rollback=True):
        db.execute("UPDATE purchase SET approver = 'nobody'")
    db.execute("UPDATE purchase SET approver = 'ops'")
    job = db.wait_for(id)
    assert (job.result, job.attempts, ran(journal)) == ("ops", 1, ["ask"])
    assert "WARNING" not in worker.log and "failed" not in worker.log


def test_a_waiting_job_gives_up_its_place_and_keeps_its_order_key(app, db, flush):
    tenant = {"concurrency_group": "tenant", "concurrency_limit": 1}
    waiting = app.dispatch("approve", order_key="order", **tenant)
    behind, beside = app.dispatch("echo", order_key="order"), app.dispatch("echo", **tenant)
    flush("steps", "--concurrency", 1)
    assert [db.job(id).status for id in (waiting, behind, beside)] == [
        *("pending", "pending", "completed")
    ]
    app.signal(waiting, "approval")
    flush("steps")
    assert db.job(waiting).finished_at < db.job(behind).finished_at


def test_crashes_repeat_no_step_write_or_child(app, db, start_worker, journal):
    db.execute("CREATE TABLE effect (n int)")
    id = app.dispatch("mortal")
    start_worker("steps")
    assert db.wait_for(id).result == "from the run"
    assert ran(journal) == ["first"] and db.value("SELECT count(*) FROM effect") == 1
    assert db.value("SELECT count(*) FROM queuety_jobs WHERE handler = 'echo'") == 2


def test_a_deploy_adds_drops_and_reorders_steps_while_a_job_sleeps(app, db, flush, journal):
    id = app.dispatch("deployed")
    flush("steps", STEPS="a b c | d", RELEASE="old")
    db.execute("UPDATE queuety.step SET deadline = now()")
    db.make_due()
    flush("steps", STEPS="c new | a d", RELEASE="new")
    assert db.job(id).result == {"c": "old", "new": "new", "a": "old", "d": "new"}
    assert ran(journal) == ["a", "b", "c", "new", "d"]


def test_the_time_limit_applies_to_each_step(app, db, start_worker, journal):
    *long, overrun = app.batch(["long", "long_in_middleware", "overrun"])
    start_worker("steps")
    assert db.wait_for(overrun, "buried").last_error.startswith("JobTimeout")
    assert ran(journal) == ["first", "hang", "hang"]
    db.wait_until_drained()
    assert [db.job(id).status for id in long] == ["completed"] * 2


def test_a_step_outlasts_a_lock_on_its_job_and_a_lost_reply(app, db, dsn, start_worker, journal):
    id = app.dispatch("gated")
    with closing(Proxy(dsn)) as proxy, psycopg.connect(dsn) as locker:
        start_worker("steps", QUEUETY_DSN=proxy.dsn)
        journal.wait_for("step")
        locker.execute("SELECT FROM queuety.job WHERE id = %s FOR UPDATE", [id])
        proxy.cut_at('"deferred"}')
        journal.open_gate("main")
        until(proxy.has_cut.is_set)
        assert db.wait_for(app.dispatch("picky", "other")).result == "other"
        proxy.has_cut.clear()
        proxy.cut_at('"finished"')
        locker.rollback()
        assert db.wait_for(id).result == "value" and proxy.has_cut.is_set()
    assert ran(journal) == ["held"]


def test_an_entry_that_fails_its_call_fails_no_other_job(app, db, flush):
    db.execute("ALTER TABLE queuety.step ADD CHECK (result::text <> '13')")
    ids = app.batch([("picky", n) for n in range(40)])
    flush("steps", "--concurrency", 40)
    assert [n for n, id in enumerate(ids) if db.job(id).result != n] == [13]
    assert "step 'value'" in db.job(ids[13]).last_error


def test_a_job_with_steps_is_not_skipped_as_a_twin(app, db, start_worker, journal):
    start_worker("steps")
    wait_until_suspended(db, id := app.dispatch("unique"))
    app.dispatch("unique", "holder")
    journal.wait_for("step")
    app.signal(id, "go", "resumed")
    until(lambda: db.value("SELECT options ? 'snoozes' FROM queuety.job WHERE id = %s", id))
    journal.open_gate("main")
    assert db.wait_for(id).result == "resumed"


def test_many_steps_and_waits_at_once(app, db, start_worker, journal):
    many, most, too_many = app.batch([("many", 1200), ("crowded", 1000), ("crowded", 1001)])
    start_worker("steps")
    assert "at most 1,000 waits at once" in db.wait_for(too_many, "buried").last_error
    wait_until_suspended(db, most)
    wait_until_suspended(db, many)
    app.signal(many, "go")
    assert db.wait_for(many).result == sum(range(1200))
    assert [entry.steps for entry in journal.entries("ran")] == [1200, 0]


def test_tracing_reaches_children_and_a_wait_is_no_error(app, db, flush, journal):
    id = app.dispatch("parent")
    flush("traced")
    assert db.job(id).status == "completed"
    first, child, resumed = journal.entries("span", kind="CONSUMER")
    assert (child.trace, child.links) == (first.trace, [first.span])
    assert "error.type" not in first.attributes | resumed.attributes


def test_work_once_ends_while_its_job_waits(app, db, start_worker):
    id = app.dispatch("approve")
    assert start_worker("steps", "--once").wait() == 0
    assert (db.job(id).status, db.job(id).attempts) == ("pending", 0)


def test_an_embedded_worker_stores_steps_and_closes_its_connections(app, db):
    app.register("echo", lambda payload: payload)

    @app.handler("impatient")
    async def impatient(payload):
        job = current_job()
        for n in range(20):  # each is cancelled at a later point of its way to the database
            task = asyncio.create_task(job.astep(f"cancelled {n}", asyncio.sleep, 0))
            for _ in range(n):
                await asyncio.sleep(0)
            task.cancel()
        return await job.arun("child", ("echo", "done"))

    async def main():
        async with app.worker():
            return await app.await_(await app.adispatch("impatient"), 40)

    assert asyncio.run(main()) == "done"
    query = """SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'queuety-pg steps'"""
    until(lambda: db.value(query) == 0)


def test_either_branch_wakes_the_job(app, db, start_worker, journal):
    start_worker("steps")
    wait_until_suspended(db, id := app.dispatch("branching"))
    app.signal(id, "second")
    journal.wait_for("step", name="last")
    app.signal(id, "first")
    assert db.wait_for(id).attempts == 1 and ran(journal) == ["late", "last"]


def test_jobs_that_are_cancelled_among_their_steps_hold_up_no_other(app, db, start_worker):
    worker = start_worker("steps")
    ids = app.batch(["hasty"] * 8)
    until(lambda: db.value("SELECT count(DISTINCT job_id) FROM queuety_steps") == 8)
    for id in ids:
        app.cancel(id)
        assert db.wait_for(app.dispatch("picky", id)).result == id
    db.wait_until_drained()
    assert db.count("cancelled") == 8 and "ERROR" not in worker.log
