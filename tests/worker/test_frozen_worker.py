"""A worker that freezes while the database is answering its claim."""

import signal

from queuety_pg.database.call import Call
from queuety_pg.worker.commit_first import committing_first
from tests.support.database import SqlWorker
from tests.support.waiting import until

HOLD_CLAIMS = """
    CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NEW; END $$;
    CREATE TRIGGER hold BEFORE UPDATE OF claim ON queuety.job FOR EACH ROW EXECUTE FUNCTION hold();
    SELECT pg_advisory_lock(7)"""
STUCK = """SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND wait_event = 'ClientWrite'"""
LIMITS = {
    "concurrency_group": "g",
    "concurrency_limit": 5,
    "rate_limit": (100, 3600),
    "rate_key": "r",
    "rate_cost": 10,
}


def test_it_holds_up_no_line_or_limit_and_its_job_is_recovered(app, db, start_worker):
    payload = "x" * 8_000_000
    large = app.dispatch("length", payload, order_key="large", **LIMITS)
    db.execute(HOLD_CLAIMS)
    frozen = start_worker("large", QUEUETY_STALE_TIMEOUT=600)
    db.wait_until_blocked()
    frozen.signal_all(signal.SIGSTOP)
    db.execute("SELECT pg_advisory_unlock(7)")
    [stuck] = until(lambda: db.rows(STUCK))

    other = SqlWorker(db, ["length"])
    ordered = app.dispatch("length", "", order_key="another")
    limited = app.dispatch("length", "", **LIMITS)
    assert sorted(other.claim(10)) == [ordered, limited]

    db.execute("UPDATE queuety.worker SET stale_timeout = '0' WHERE id <> %s", other.id)
    assert app.recover() == 1
    assert other.claim(10) == [large] and other.reply["jobs"][0][9] == payload
    assert db.rows(STUCK) == [stuck]
    assert db.value("SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE pid = %s", stuck.pid)


def test_once_thawed_it_starts_no_job_that_it_has_lost(app, db, journal, start_worker):
    job_id = app.dispatch("echo", order_key="k")
    db.execute(HOLD_CLAIMS)
    frozen = start_worker("basic", QUEUETY_STALE_TIMEOUT=2)
    db.wait_until_blocked()
    frozen.signal_all(signal.SIGSTOP)
    db.execute("SELECT pg_advisory_unlock(7)")
    db.wait_for(job_id, "processing")
    until(app.recover)
    assert SqlWorker(db, ["echo"]).claim() == [job_id]

    frozen.signal_all(signal.SIGCONT)
    later = app.dispatch("echo")
    db.wait_for(later)
    assert [entry.id for entry in journal.entries("ran")] == [later]


def test_the_job_of_a_claim_that_took_most_of_a_lease_still_starts(app, db, start_worker):
    db.execute("""
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN PERFORM pg_sleep(1.6); RETURN NEW; END $$;
        CREATE TRIGGER slow BEFORE UPDATE OF claim ON queuety.job
        FOR EACH ROW WHEN (NEW.claim IS NOT NULL) EXECUTE FUNCTION slow()""")
    start_worker("basic", QUEUETY_STALE_TIMEOUT=3, QUEUETY_POLL_INTERVAL=600)
    db.wait_until_asleep()
    db.wait_for(app.dispatch("echo"))


def test_a_large_reply_waits_for_the_commit_without_a_temporary_file(db):
    db.execute("SET work_mem = '64kB'; SET temp_file_limit = 0")
    cursor = db.connection.execute(committing_first(Call("repeat('x', 1000000)")))
    values = [result.fetchone()[0] for result in cursor.results() if result.description]
    assert values[-1] == '"' + "x" * 1_000_000 + '"'
