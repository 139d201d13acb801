"""Storing and loading steps, and what a step changes about its job."""

import psycopg
import pytest
from psycopg.types.json import Json

from tests.sql.test_claim_plan import cost_of
from tests.support.database import SqlWorker
from tests.support.steps import StepWorker, signal

LIMITS = {
    "plain": {},
    "group": {"concurrency_group": "tenant", "concurrency_limit": 1},
    "rate": {"rate_key": "tenant", "rate_limit": 100, "rate_window": 60},
}


def load_all(db, job_id):
    steps, after = {}, ""
    while after is not None:
        page = db.value("SELECT queuety.load_steps(%s, %s)", job_id, after)
        steps |= {step["name"]: step for step in page["steps"]}
        after = page["next"]
    return steps


def test_the_first_value_of_a_step_stays_with_its_keys_in_order(db, worker, job):
    first, again = (worker.entry(job, "a", result={"zz": n, "a": 1.0}) for n in (1, 2))
    stored, repeated = worker.store(first, again)
    assert stored == {"state": "finished"}
    for outcome in (repeated, worker.store(again)[0], load_all(db, job)["a"]):
        assert repr(outcome["result"]) == "{'zz': 1, 'a': 1.0}"
    [row] = db.rows("SELECT * FROM queuety_steps")
    assert row[:4] == (job, "a", "step", {"a": 1.0, "zz": 1}) and row.started_at <= row.finished_at


def test_an_entry_that_is_refused_or_stale_or_locked_does_not_stop_the_others(app, db, dsn, worker):
    good, stale, locked, cancelled = app.batch(["h"] * 4)
    worker.claim(4)
    worker.sleep(good, "nap", 60)
    app.cancel(cancelled)
    with psycopg.connect(dsn) as user:
        user.execute("SELECT queuety_cancel(%s)", [locked])
        replies = worker.store(
            worker.entry(good, ""),
            worker.entry(good, "big", result="x" * 2**20),
            worker.entry(good, "nap"),
            worker.entry(good, "odd", "sleep", seconds=-1),
            worker.entry(good, "odd", "receive"),
            worker.entry(good, "odd", "run"),
            worker.entry(stale, "a") | {"claim": 1},
            worker.entry(cancelled, "a"),
            worker.entry(locked, "a"),
            worker.entry(good, "a"),
        )
    states = [reply["state"] for reply in replies]
    assert states == ["refused"] * 6 + ["lost", "lost", "deferred", "finished"]
    causes = ["name must be", "1 MiB", "stored as a sleep", "0 seconds", "signal's name", "kind"]
    assert all(cause in reply["message"] for cause, reply in zip(causes, replies, strict=False))
    assert db.rows("SELECT job_id, name FROM queuety_steps ORDER BY 2") == [
        (good, "a"),
        (good, "nap"),
    ]


def test_a_job_can_have_so_many_steps_and_no_more(db, worker, job):
    worker.step(job, "first")
    db.execute("UPDATE queuety.step SET number = 99999")
    last, extra = worker.store(worker.entry(job, "a"), worker.entry(job, "b"))
    assert last["state"] == "finished" and "a job can have 100000" in extra["message"]
    assert worker.sleep(job, "c", 1)["state"] == "refused"
    assert worker.step(job, "first")["state"] == "finished"


def test_only_a_stored_step_gives_a_job_its_attempts_back(app, db, worker):
    id = app.dispatch("h", max_attempts=2)
    for _ in range(2):
        db.make_due()
        assert worker.claim() == [id]
        worker.fail(id)
    assert app.retry(id) and worker.claim() == [id]
    db.execute("UPDATE queuety.job SET losses = 1")
    worker.step(id, "")
    worker.sleep(id, "nap", 60)
    assert db.job(id).attempts == 3

    assert worker.step(id, "a")["max_attempts"] == 2
    assert db.rows("SELECT attempts, losses FROM queuety.job") == [(1, 0)]
    worker.fail(id)
    db.make_due()
    assert worker.claim() == [id]
    worker.step(id, "a")
    worker.fail(id)
    assert db.job(id).status == "buried"


def test_a_transaction_step_commits_with_its_writes_and_only_once(db, dsn, worker, job):
    def write(name, claim=worker.claims[job], commits=True):
        with psycopg.connect(dsn) as conn:
            conn.execute("INSERT INTO debit VALUES (%s)", [name])
            store = "SELECT queuety.store_transaction_step(%s, %s, %s, %s)"
            conn.execute(store, [job, claim, name, Json(7)])
            if not commits:
                conn.rollback()

    db.execute("CREATE TABLE debit (name text)")
    write("a", commits=False)
    write("a")
    with pytest.raises(psycopg.Error, match="stored already"):
        write("a")
    with pytest.raises(psycopg.Error, match="no longer this attempt's"):
        write("b", claim=1)
    assert db.rows("TABLE debit") == [("a",)]
    assert worker.step(job, "a", 8)["result"] == 7


@pytest.mark.parametrize("limit", [*LIMITS, "handler"])
def test_a_job_with_steps_goes_only_to_workers_that_support_them(app, db, worker, limit):
    if limit == "handler":
        db.execute("SELECT queuety.publish(%s::jsonb)", Json({"h": LIMITS["group"]}))
    options = LIMITS.get(limit, {})
    old = SqlWorker(db, ["h"])
    id = app.dispatch("h", **options)
    assert worker.claim() == [id]
    worker.step(id, "a")
    worker.report(id, "buried", error={})
    app.retry(id)
    for _ in range(2):  # after a retry, and then after a put-back
        plain = app.dispatch("h", **options)
        assert old.claim(5) == [plain]
        if "concurrency_group" in options or limit == "handler":
            assert worker.claim(5) == []  # the two lanes share one limit
        old.complete(plain)
        assert old.claim(5) == []
        assert worker.claim(5) == [id]
        worker.report(id, "released")


def test_only_a_worker_with_step_support_adopts_a_suspect_that_has_steps(db, worker, job):
    worker.step(job, "a")
    db.execute("UPDATE queuety.job SET losses = 2")
    adopt = "SELECT json_array_length(queuety.adopt_suspect(%s, %s) -> 'jobs')"
    adopters = SqlWorker(db, ["h"]), StepWorker(db)
    assert [db.value(adopt, adopter.id, worker.id) for adopter in adopters] == [0, 1]


def test_workers_with_and_without_step_support_are_not_one_team(db, worker):
    workers = [worker, StepWorker(db), SqlWorker(db, ["h"])]
    for each in workers:
        each.exchange(cursor={"joins_team": True})
    first, second, third = (each.reply["team"] for each in workers)
    assert first == second != third


@pytest.mark.parametrize("is_wait", [False, True])
def test_a_job_with_steps_no_longer_expires(app, db, worker, is_wait):
    id = app.dispatch("h", expires_in=60)
    worker.claim()
    worker.sleep(id, "a", 1) if is_wait else worker.step(id, "a")
    worker.fail(id)
    db.pass_time(3600)
    assert worker.claim() == [id] and db.rows("TABLE queuety.expiry") == []


def test_a_waiting_job_gets_no_deadline_when_its_handler_is_first_published(app, db):
    waiting, unstarted = app.batch(["h"] * 2)
    worker = StepWorker(db)
    worker.claim()
    worker.wait_for_signal(waiting)
    db.execute("SELECT queuety.publish(%s::jsonb)", Json({"h": {"expires_in": 60}}))
    db.execute("SELECT queuety.maintain()")
    assert db.rows("SELECT job_id FROM queuety.expiry") == [(unstarted,)]


@pytest.mark.parametrize("in_list", [False, True])
def test_a_waiting_job_keeps_its_unique_key_and_is_not_replaced(app, db, dsn, worker, in_list):
    def dispatch(conn, **options):
        job = app.prepare("h", {"n": 2}, unique_key="k", **options)
        return app.batch([job], conn=conn)[0] if in_list else job.dispatch(conn=conn)

    id = app.dispatch("h", {"n": 1}, unique_key="k")
    worker.claim()
    worker.sleep(id, "nap", 60)
    worker.suspend(id, "nap")
    db.pass_time(61)
    with psycopg.connect(dsn) as user:
        assert dispatch(user) == id
        successor = dispatch(user, replace=True)
        assert worker.claim(5) == [id]
    assert successor != id and db.job(id).payload == {"n": 1}
    assert worker.claim(5) == []
    worker.complete(id)
    assert worker.claim(5) == [successor]


def test_a_claim_brings_the_first_steps_and_pages_the_rest(app, db, worker, job):
    worker.store(*(worker.entry(job, f"{n:03}", result=n) for n in range(700)))
    worker.step(job, "large", "x" * 5000)
    worker.report(job, "released")
    plain = app.dispatch("h")
    assert worker.claim(5) == [job, plain]
    assert list(worker.reply["steps"]) == [str(job)]
    page = worker.reply["steps"][str(job)]
    assert [step["result"] for step in page["steps"]] == list(range(500)) and page["next"] == "499"
    steps = load_all(db, job)
    assert len(steps) == 701 and steps["large"]["is_large"] and steps["large"]["result"] is None


def test_a_job_does_not_find_the_steps_of_an_earlier_one_with_its_id(app, db, worker, job):
    worker.step(job, "a", "old")
    worker.complete(job)
    db.execute("SELECT setval('queuety.job_id', %s, false)", job)
    assert app.dispatch("h") == job and worker.claim() == [job]
    assert worker.step(job, "a", "new") == {"state": "finished"}
    assert load_all(db, job)["a"]["result"] == "new"


@pytest.mark.parametrize("is_analysed", [False, True])
def test_a_step_or_a_wait_costs_the_same_after_ten_times_as_many(db, worker, job, is_analysed):
    def advance(name):
        worker.step(job, name)
        worker.wait_for_signal(job, f"{name} go", seconds=60)
        signal(db.connection, job, f"{name} go")
        assert worker.claim() == [job]
        assert worker.receive(job, f"{name} go")["state"] == "finished"

    if is_analysed:
        db.execute("ANALYZE")
    advance("first")  # the plans are made while the tables are small
    costs = []
    for count in (1, 9):
        for page in range(count):
            worker.store(*(worker.entry(job, f"{count} {page} {n}") for n in range(1000)))
        db.execute("SELECT queuety_signal(%s, 'x') FROM generate_series(1, %s)", job, count * 500)
        db.execute("TRUNCATE queuety.wake_check")
        costs.append(cost_of(db, lambda name=str(count): advance(name))[1])
    assert costs[1] < 1.2 * costs[0]
