"""Large payloads and results, on fast links and slow ones."""

from contextlib import closing

import pytest

from queuety_pg import ResultLost
from tests.support.proxy import Proxy
from tests.support.waiting import PATIENCE, until


@pytest.fixture
def proxy(dsn):
    with closing(Proxy(dsn)) as proxy:
        yield proxy


def test_a_result_arrives_whole_or_its_reader_is_told(app, db, start_worker, journal):
    floats, huge, opaque, late = app.batch(
        [("floats", 100_000), ("make", 9 * 2**20), "opaque", "after_commit"]
    )
    child = app.dispatch("read_parent", late, after=late)
    worker = start_worker("large")

    assert app.wait(floats, PATIENCE) == [n / 7 for n in range(100_000)]
    with pytest.raises(ResultLost, match="over the limit of 8 MiB"):
        app.wait(huge, PATIENCE)
    assert db.job(huge).status == "completed"
    assert app.wait(opaque, PATIENCE) == {"file": "/a", "lock": "NotImplemented"}
    worker.wait_for_log(f"the result of job {huge} (make) is not stored")
    worker.wait_for_log(f"job {opaque} (opaque) is stored changed: it has an object of type")

    journal.wait_for("committed")
    app.wait(app.dispatch("noop"), PATIENCE)
    assert (db.job(late).status, db.job(child).status) == ("completed", "pending")
    journal.open_gate("main")
    assert app.wait(late, PATIENCE) == app.wait(child, PATIENCE) == "late"


def test_a_claim_that_outlasts_the_timeout_but_makes_progress_is_not_cut_off(
    app, start_worker, journal, proxy
):
    job_id = app.dispatch("length", "x" * 7_000_000, max_attempts=1)
    proxy.limit_rate(1_100_000)
    worker = start_worker("large", QUEUETY_DSN=proxy.dsn)
    assert app.wait(job_id, PATIENCE) == 7_000_000
    assert "worker: the database" not in worker.log


def test_large_results_stop_the_flow_of_jobs_until_they_are_reported(
    app, db, start_worker, journal
):
    db.execute("""
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NEW; END $$;
        CREATE TRIGGER hold BEFORE INSERT ON queuety.history
        FOR EACH ROW WHEN (NEW.handler = 'make') EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(7)""")
    app.batch(["noop"] * 3000)  # so that the worker claims far ahead
    ids = app.batch([{"handler": "make", "payload": 900_000, "max_attempts": 1}] * 80)
    worker = start_worker("large")

    worker.wait_for_log("lock timeout")
    assert len(journal.entries("ran")) <= 10 + 10  # 8 MiB of them, and one for each slot
    db.execute("SELECT pg_advisory_unlock(7)")
    until(lambda: db.count("completed") == 3080)
    assert sorted(entry.id for entry in journal.entries("ran")) == ids


def test_a_report_that_cannot_fit_into_the_statement_timeout_gets_a_longer_one(app, db, flush):
    db.execute("""
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_sleep(0.5); RETURN NEW; END $$;
        CREATE TRIGGER dawdle BEFORE INSERT ON queuety.history
        FOR EACH ROW WHEN (NEW.handler = 'make') EXECUTE FUNCTION dawdle()""")
    app.dispatch("noop", after=app.dispatch("make", 10))
    worker = flush("large", PGOPTIONS="-c statement_timeout=400")
    assert db.count("completed") == 2 and "statement timeout" in worker.log
