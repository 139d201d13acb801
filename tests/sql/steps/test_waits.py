"""Sleeps and signals: suspending a job, and waking it."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.sql.steps.test_storing import LIMITS
from tests.sql.test_claim_plan import cost_of
from tests.support.database import Database
from tests.support.steps import StepWorker, signal
from tests.support.waiting import until


def test_a_sleep_ends_when_its_first_call_said_and_spends_no_attempt(db, worker, job):
    assert worker.sleep(job, "nap", 100)["state"] == "waiting"
    db.pass_time(50)
    assert worker.sleep(job, "nap", 100)["state"] == "waiting"
    worker.suspend(job, "nap")
    assert worker.claim() == [] and (db.job(job).status, db.job(job).attempts) == ("pending", 0)
    db.pass_time(50)
    assert worker.claim() == [job]
    assert worker.sleep(job, "nap", 100)["state"] == "finished"
    assert db.value("SELECT options FROM queuety.job") == {"has_steps": True, "waits": ["nap"]}


def test_signals_wait_for_their_job_and_are_received_once_in_order(db, worker, job):
    for name, value in (("go", 1), ("other", 2), ("go", None), ("go", 3)):
        assert signal(db.connection, job, name, value)
    for _ in range(2):
        replies = [worker.receive(job, f"step {n}", signal="go") for n in range(4)]
        assert [(reply["state"], reply["result"], reply["error"]) for reply in replies] == [
            ("finished", 1, None),
            ("finished", None, None),
            ("finished", 3, None),
            ("waiting", None, None),
        ]
    assert db.rows("SELECT name FROM queuety.signal") == [("other",)]


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("timeout", [None, 3600])
def test_only_its_own_signal_wakes_a_job_and_one_exchange_claims_it(
    app, db, worker, limit, timeout
):
    id = app.dispatch("h", **LIMITS[limit])
    worker.claim()
    worker.receive(id, "dropped by a deploy")
    worker.wait_for_signal(id, seconds=timeout)
    signal(db.connection, id, "dropped by a deploy")
    assert worker.claim() == [] and worker.reply["exhausted"]
    signal(db.connection, id)
    assert worker.claim() == [id]
    assert db.rows("TABLE queuety.wake_check") == []


def test_a_waiting_job_keeps_its_order_key_and_frees_its_group(app, db, worker):
    first, second = (app.dispatch("h", order_key="k", **LIMITS["group"]) for _ in range(2))
    assert worker.claim(5) == [first]
    neighbour = app.dispatch("h", **LIMITS["group"])
    worker.wait_for_signal(first)
    assert worker.claim(5) == [neighbour]
    signal(db.connection, first)
    assert worker.claim(5) == []
    worker.complete(neighbour)
    assert worker.claim(5) == [first]
    worker.complete(first)
    assert worker.claim(5) == [second]


def test_a_signal_does_not_cut_a_backoff_short(db, worker, job):
    worker.receive(job, "go")
    worker.sleep(job, "nap", 60)
    worker.suspend(job, "go", "nap")
    db.pass_time(60)
    assert worker.claim() == [job]
    worker.fail(job)
    signal(db.connection, job)
    assert worker.claim() == []


def test_a_signal_between_the_receive_and_the_suspension_wakes_the_job(db, worker, job):
    worker.receive(job, "go")
    signal(db.connection, job)
    worker.claim()  # its check finds the job running
    worker.suspend(job, "go")
    assert worker.claim() == [job]


def test_a_signal_that_commits_during_the_suspension_wakes_the_job(db, dsn, worker, job):
    other = StepWorker(Database(dsn))
    worker.receive(job, "go")
    with db.connection.transaction():
        worker.suspend(job, "go")
        signal(other.db.connection, job)
        assert other.claim() == [] and not other.reply["exhausted"]
    until(lambda: other.claim() == [job])
    other.db.connection.close()


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE"])
def test_an_open_sender_blocks_nothing_and_its_commit_wakes_a_worker(
    db, dsn, worker, job, isolation
):
    with psycopg.connect(dsn) as user:
        user.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation}")
        signal(user, job)
        assert worker.step(job, "a")["state"] == "finished"
        worker.wait_for_signal(job)
        until(lambda: worker.claim() == [] and worker.reply["wait"] is None)
        db.execute("LISTEN queuety_jobs")
    assert [n.payload for n in db.connection.notifies(timeout=20, stop_after=1)] == ["default"]
    assert worker.claim() == [job]


def test_a_signal_that_was_committed_in_time_wins_however_late_the_worker(db, worker, job):
    worker.wait_for_signal(job, seconds=60)
    signal(db.connection, job, value="in time")
    db.pass_time(3600)
    assert worker.claim() == [job]
    assert worker.receive(job, "go", 60)["result"] == "in time"


def test_a_signal_that_commits_too_late_stays_for_the_next_receive(db, dsn, worker, job):
    worker.wait_for_signal(job, seconds=60)
    with psycopg.connect(dsn) as user:
        signal(user, job, value="late")
        db.make_due()
    assert worker.claim() == [job]
    for _ in range(2):
        assert worker.receive(job, "go", 60)["error"] == {"type": "SignalTimeout"}
    assert worker.receive(job, "again", signal="go")["result"] == "late"


def test_signals_come_in_the_order_of_their_commits(db, dsn, worker, job):
    with psycopg.connect(dsn) as user:
        user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        signal(user, job, value=3)
        signal(db.connection, job, value=1)
        signal(db.connection, job, value=2)
        signal(user, job, value=4)
    assert [worker.receive(job, str(n), signal="go")["result"] for n in range(4)] == [1, 2, 3, 4]


@pytest.mark.parametrize("state", ["finished", "late"])
def test_a_receive_reads_one_of_many_signals(db, worker, job, state):
    worker.receive(job, "late", seconds=60, signal="go")
    db.make_due()
    db.execute("SELECT queuety_signal(%s, 'go') FROM generate_series(1, 2000)", job)
    db.execute("VACUUM queuety.signal")  # the commit has left a dead version of each
    assert cost_of(db, lambda: worker.receive(job, state, signal="go"))[1] < 50


def test_a_prepared_sender_does_not_keep_workers_from_sleeping(db, dsn, worker, job):
    worker.wait_for_signal(job)
    with psycopg.connect(dsn) as user:
        user.tpc_begin(user.info.dbname)
        user.execute("SET LOCAL queuety.notify = off")
        signal(user, job)
        user.tpc_prepare()
        may_sleep = db.value("SELECT queuety.outwait_quiet_commits()")
        user.tpc_commit()
    assert may_sleep and worker.claim() == [job]


def test_only_a_job_that_may_still_run_takes_a_signal(app, db, worker):
    completed, cancelled, stopping, buried = ids = app.batch(["h"] * 4)
    worker.claim(4)
    worker.complete(completed)
    worker.report(cancelled, "released")
    worker.report(buried, "buried", error={})
    assert app.cancel(cancelled) and app.cancel(stopping)
    assert [signal(db.connection, id, value=1) for id in (0, *ids)] == [False] * 4 + [True]
    db.execute("SELECT queuety.maintain()")
    assert app.retry(buried) and worker.claim() == [buried]
    assert worker.receive(buried, "go")["result"] == 1


def test_a_signal_that_commits_after_its_job_was_purged_is_deleted(app, db, dsn, worker, job):
    with psycopg.connect(dsn) as user:
        signal(user, job)
        worker.complete(job)
        assert app.purge(0) == 1
    until(lambda: db.value("SELECT queuety.maintain()") and not db.rows("TABLE queuety.wake_check"))
    assert db.rows("TABLE queuety.signal") == []


def test_a_signal_that_a_purge_could_not_see_is_deleted(db, dsn, worker, job):
    worker.report(job, "buried", error={})
    with psycopg.connect(dsn) as user:
        user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        signal(db.connection, job)
        db.execute("SELECT queuety.maintain()")
        assert user.execute("SELECT queuety_purge('0', 'buried')").fetchone() == (1,)
    db.execute("SELECT queuety.maintain()")
    assert db.rows("TABLE queuety.signal") == []


def test_a_bad_signal_or_one_too_many_is_refused(db, worker, job):
    deep = "[" * 102 + "]" * 102
    for arguments, cause in [
        ("'', '1'", "name must be text"),
        ("'go', to_jsonb(repeat('x', 1024 * 1024))", "at most 1 MiB"),
        (f"'go', '{deep}'", "nested deeper"),
    ]:
        with pytest.raises(psycopg.Error, match=cause):
            db.execute(f"SELECT queuety_signal({job}, {arguments})")
    db.execute("SELECT queuety_signal(%s, 'go') FROM generate_series(1, 10000)", job)
    with pytest.raises(psycopg.Error, match="10000 signals that it has not received"):
        signal(db.connection, job)
    worker.receive(job, "go")
    assert signal(db.connection, job)


@pytest.mark.parametrize("waits", [None, [], "go", [1], ["go"] * 1001], ids=range(5))
def test_a_suspension_must_name_its_waits(worker, job, waits):
    with pytest.raises(psycopg.Error, match="a list of 1 to 1000 names"):
        worker.report(job, "waiting", waits=waits)


def test_an_exchange_wakes_only_so_many_jobs_and_the_worker_comes_back(app, db, worker):
    ids = app.batch(["h"] * 1000)
    worker.claim(1000)
    worker.store(*(worker.entry(id, "go", "receive", signal="go") for id in ids))
    reports = [worker.entry(id, "") | {"outcome": "waiting", "waits": ["go"]} for id in ids]
    worker.exchange(reports=reports)
    until(lambda: worker.claim() == [] and worker.reply["exhausted"])
    db.execute("SELECT queuety_signal(id, 'go') FROM queuety.job")
    woken = worker.claim(1000)
    assert 100 < len(woken) < 500 and not worker.reply["exhausted"]
    until(lambda: woken.extend(worker.claim(1000)) or worker.reply["exhausted"])
    assert sorted(woken) == ids


def test_the_checks_of_many_locked_jobs_hold_up_no_other(app, db, dsn, worker, job):
    worker.wait_for_signal(job)
    app.batch(["other"] * 3000)
    with psycopg.connect(dsn) as user:
        user.execute("SELECT FROM queuety.job WHERE id <> %s FOR UPDATE", [job])
        db.execute("SELECT queuety_signal(id, 'go') FROM queuety.job WHERE id <> %s", job)
        is_any_new = "SELECT EXISTS (SELECT FROM queuety.wake_check WHERE tries = 0)"
        until(lambda: worker.claim() == [] and not db.value(is_any_new))
        # They all fall due, without the dead entries that an UPDATE would leave.
        db.execute("""CREATE TEMP TABLE put_off AS TABLE queuety.wake_check;
            TRUNCATE queuety.wake_check;
            INSERT INTO queuety.wake_check
            SELECT job_id, due_at - '1 min'::interval, tries FROM put_off""")
        signal(db.connection, job)
        worker.claims.clear()
        assert cost_of(db, worker.claim)[1] < 2000 and job in worker.claims


def test_a_bookmark_passes_dead_checks_and_a_late_one_is_taken_when_it_expires(
    db, dsn, worker, job
):
    worker.wait_for_signal(job)
    with psycopg.connect(dsn) as user:
        signal(user, job)  # its snapshot keeps what dies from now on
        db.execute("SELECT queuety.request_wake_checks(array_fill(0::bigint, '{3000}'))")
        db.execute("DELETE FROM queuety.wake_check")
        mark = db.value("SELECT jsonb_build_object('value', now(), 'until', now() + '1 hour')")
        cursor = {"bookmarks": {"wake checks": mark}}
        _, from_front = cost_of(db, lambda: worker.exchange(1))
        _, from_mark = cost_of(db, lambda: worker.exchange(1, cursor=cursor))
        assert from_front > 3000 and from_mark < 300
    assert worker.exchange(1, cursor=cursor) == [] and not worker.reply["exhausted"]
    assert worker.reply["wait"] is not None
    mark["until"] = "-infinity"
    assert db.value("SELECT queuety.exchange(%s, 1, 0, %s)", worker.id, Jsonb(cursor))["jobs"]
