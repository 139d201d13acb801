"""Replacing one job many times in a transaction."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from tests.support.database import Database, SqlWorker

HOUR = 3600


def replace(db, first, last=None, key="'k'", delay=0):
    """Replaces the job with each number as its payload, and returns its id."""
    query = f"""SELECT min(queuety_dispatch('h', to_jsonb(n), unique_key => {key}, replace => true,
            delay => make_interval(secs => %s), concurrency_group => 'g', concurrency_limit => 9))
        FROM generate_series(%s::int, %s::int) n"""
    return db.value(query, delay, first, last or first)


def buffers(db):
    return db.value("""SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class
        WHERE relnamespace = 'queuety'::regnamespace""")


@pytest.mark.parametrize(("key", "mode"), [("'k'", "IMMEDIATE"), ("(n %% 3)::text", "DEFERRED")])
def test_the_cost_of_a_call_does_not_grow_with_the_calls_before_it(db, key, mode):
    def buffers_a_call(calls):
        with db.connection.transaction():
            db.execute(f"SET CONSTRAINTS ALL {mode}")
            before = buffers(db)
            replace(db, 1, calls, key)
            db.execute("SET CONSTRAINTS ALL IMMEDIATE")  # so that the commit's work is counted
            return (buffers(db) - before) / calls

    few, many = buffers_a_call(300), buffers_a_call(3000)
    assert 0 < many < few * 3 / 2
    assert db.value("SELECT max(payload::int) FROM queuety.job") == 3000
    assert db.value("SELECT count(*) FROM queuety.replacement") == 0


def test_the_transaction_sees_its_last_replacement_and_a_rollback_undoes_it(db):
    with db.connection.transaction():
        job_id = replace(db, 1, 3)
        with db.connection.transaction():
            replace(db, 4, 5, delay=HOUR)
            job = db.job(job_id)
            assert job.payload == 5 and (job.available_at - job.created_at).seconds >= HOUR
            raise psycopg.Rollback
        assert db.job(job_id).payload == 3
    assert SqlWorker(db, ["h"]).claim() == [job_id] and db.job(job_id).payload == 3


def test_a_claim_and_a_cancellation_in_the_transaction_get_the_last_replacement(db):
    worker = SqlWorker(db, ["h"])
    with db.connection.transaction():
        claimed = replace(db, 1, delay=HOUR)
        replace(db, 2, 3)
        assert worker.claim() == [claimed]
        cancelled = replace(db, 4, 6, key="'other'")
        db.execute("SELECT queuety_cancel(%s)", cancelled)
        assert db.job(cancelled).payload == 6
    assert 3 in worker.reply["jobs"][0][1:] and db.job(claimed).payload == 3


@pytest.mark.parametrize(
    "statement",
    ["RESET ALL", "SET CONSTRAINTS ALL IMMEDIATE", "SET LOCAL session_replication_role = replica"],
)
@pytest.mark.parametrize("before", [1, 3])
def test_no_setting_of_the_session_loses_a_replacement(db, statement, before):
    with db.connection.transaction():
        job_id = replace(db, 1, before)
        db.execute(statement)
        replace(db, 4, 6)
    assert db.job(job_id).payload == 6


def test_only_a_replacement_that_is_due_sooner_notes_an_arrival(db):
    arrivals = "SELECT count(*) FROM queuety.arrival"
    replace(db, 1, delay=HOUR)
    replace(db, 2, 9, delay=HOUR)
    assert db.value(arrivals) == 1
    job_id = replace(db, 10, 20)
    assert db.value(arrivals) == 2
    assert SqlWorker(db, ["h"]).claim() == [job_id]


def replace_and_cancel(db, times, replacements=1):
    db.execute(f"""DO $$ DECLARE id bigint; BEGIN FOR n IN 1 .. {times} LOOP
        FOR again IN 1 .. {replacements} LOOP
            id := queuety_dispatch('h', to_jsonb(n), unique_key => 'k', replace => true);
        END LOOP;
        PERFORM queuety_cancel(id);
    END LOOP; END $$""")


def test_the_cost_stays_flat_when_replacing_and_cancelling_by_turns(db):
    def buffers_a_job(jobs):
        with db.connection.transaction():
            before = buffers(db)
            replace_and_cancel(db, jobs, replacements=2)
            db.execute("SET CONSTRAINTS ALL IMMEDIATE")
            return (buffers(db) - before) / jobs

    few, many = buffers_a_job(60), buffers_a_job(600)
    assert 0 < many < few * 3 / 2
    for table in ("job", "unique_job", "holder_change", "replacement"):
        assert db.value(f"SELECT count(*) FROM queuety.{table}") == 0


@pytest.mark.parametrize("has_running_twin", [False, True])
def test_a_key_that_changes_hands_in_a_transaction_has_one_holder(app, db, has_running_twin):
    worker = SqlWorker(db, ["h"])
    if has_running_twin:
        replace(db, 1)
    running = worker.claim()
    twin = {"handler": "h", "unique_key": "k"}
    with db.connection.transaction():
        replace_and_cancel(db, 3)
        holder = replace(db, 7)
        with db.connection.transaction(force_rollback=True):
            replace_and_cancel(db, 2)
            assert replace(db, 8) != holder
        assert app.batch([twin], conn=db.connection) == [holder] == [replace(db, 9)]
    assert app.batch([twin]) == [holder] and db.job(holder).payload == 9
    if has_running_twin:
        assert worker.claim() == []
        worker.complete(*running)
    assert worker.claim(5) == [holder]


def test_a_dispatch_waits_for_a_key_that_is_changing_hands(app, db):
    other = Database(db.dsn)
    with other.connection, ThreadPoolExecutor() as pool:
        with other.connection.transaction():
            replace_and_cancel(other, 2)
            holder = replace(other, 7)
            twin = pool.submit(app.dispatch, "h", unique_key="k")
            db.wait_until_blocked()
        assert twin.result() == holder
