"""No public function that a user leaves uncommitted holds up a worker."""

import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker
from tests.support.waiting import until

PLAIN, LIMITED = {"handler": "h"}, {"handler": "h", "concurrency_group": "g"}


@pytest.fixture
def worker(impatient_db):
    return SqlWorker(impatient_db, ["h"])


def do_the_rounds(worker):
    """Every call that a worker makes, until it has nothing left to claim."""
    run = worker.db.execute
    run("SELECT queuety.heartbeat(ARRAY[%s::bigint]), queuety.maintain()", worker.id)
    run("SELECT queuety.reconcile(%s, %s::bigint[])", worker.id, list(worker.claims))
    run("""SELECT queuety.advance_schedule(due)
        FROM jsonb_array_elements(queuety.due_schedules() -> 'due') due""")
    worker.claim(100)
    worker.try_to_complete(*worker.claims)
    while ids := worker.claim(100):
        worker.try_to_complete(*ids)


@pytest.mark.parametrize(
    "call",
    [
        "queuety_cancel(%(waiting_member)s)",
        "queuety_cancel(%(running_member)s)",
        "queuety_cancel(%(child)s)",
        "queuety_cancel_batch(%(batch)s)",
        "queuety_retry(%(buried)s)",
        "queuety_retry(%(completed)s)",
        "queuety_retry_buried()",
        "queuety_purge('0'), queuety_purge('0', 'buried')",
        "queuety_recover()",
        "queuety_dispatch('h', unique_key => 'k', replace => true, after => ARRAY[%(parent)s])",
        "queuety_pause('other'), queuety_resume('default'), queuety_set_budget(50, 'default')",
        "queuety_add_schedule('tick', '{\"handler\": \"x\"}', every => '1 h')",
        "queuety_remove_schedule('tick')",
    ],
)
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_workers_go_on_and_the_books_balance_afterwards(app, db, user, worker, call, ending):
    db.execute("SELECT queuety.set_retention('0'), queuety_set_budget(99, 'default')")
    one_try = PLAIN | {"max_attempts": 1}
    batch = app.create_batch([one_try] * 4 + [PLAIN | {"delay": 3600}]).finally_("done").dispatch()
    completed, buried, running_member, parent = worker.claim(4)
    worker.complete(completed)
    worker.fail(buried)
    child, cancelled = app.batch([PLAIN | {"after": parent}] * 2)
    worker.exchange()
    app.cancel(cancelled)
    app.dispatch("h", unique_key="k", delay=3600)
    app.add_schedule("tick", "h", every=3600)
    db.execute("UPDATE queuety.schedule SET next_at = now()")
    silent = SqlWorker(db, ["h"])
    app.dispatch("h")
    silent.claim()
    silent.go_silent()

    ids = locals() | {"waiting_member": parent + 1}
    user.execute(f"SELECT {call % ids}")
    unrelated = app.dispatch("h")
    do_the_rounds(worker)
    assert db.job(unrelated).status == "completed"

    getattr(user, ending)()
    db.execute("SELECT queuety.set_retention('1 day')")

    def is_settled():
        db.make_due()
        do_the_rounds(worker)
        return not db.rows("SELECT FROM queuety.job WHERE handler = 'h'")

    until(is_settled)
    until(lambda: worker.exchange(1) == [] and worker.reply["exhausted"])
    record = app.get_batch(batch)
    assert record is None or (record.pending, record.total) == (0, 5)
    assert db.value("SELECT count(*) FROM queuety_jobs WHERE handler = 'done'") == 1


def test_a_burial_behind_an_open_cancel_still_brings_on_catch(app, db, user, worker):
    jobs = [PLAIN | {"max_attempts": 1}, PLAIN | {"delay": 3600}]
    batch = app.create_batch(jobs).catch("caught").dispatch()
    [failing] = worker.claim()
    user.execute("SELECT queuety_cancel(%s)", [failing + 1])
    worker.fail(failing)
    user.execute("SELECT queuety_retry(%s)", [failing])
    user.commit()

    until(lambda: worker.exchange() == [] and db.rows("TABLE queuety.batch_change") == [])
    record = app.get_batch(batch)
    assert (record.pending, record.buried, record.cancelled) == (1, 0, 1)
    assert db.value("SELECT count(*) FROM queuety_jobs WHERE handler = 'caught'") == 1


@pytest.mark.parametrize("job", [PLAIN, LIMITED], ids=["plain", "limited"])
def test_claims_get_past_any_number_of_locked_jobs_and_then_sleep(app, db, user, worker, job):
    batch = db.value("SELECT queuety_create_batch(%s)", Jsonb([job] * 12_000))
    user.execute("SELECT queuety_cancel_batch(%s)", [batch])
    behind = db.value("SELECT queuety_dispatch_many(%s)", Jsonb([job]))

    claims = [worker.claim(5) for _ in range(3)]
    assert claims == [[], [], behind]  # each passes 5,000 at most
    until(lambda: worker.claim(5) == [] and worker.reply["wait"] > 0.1)

    user.rollback()
    assert worker.claim(5) == [1, 2, 3, 4, 5]


def test_the_jobs_that_one_claim_passes_are_bounded_across_queues_and_handlers(db, user):
    queues, handlers = [f"q{n}" for n in range(20)], list("abc")
    jobs = [{"handler": h, "queue": q, "priority": 1} for q in queues for h in handlers] * 200
    batch = db.value("SELECT queuety_create_batch(%s)", Jsonb(jobs))
    user.execute("SELECT queuety_cancel_batch(%s)", [batch])
    behind = db.value("SELECT queuety_dispatch('a', queue => 'q19')")

    worker = SqlWorker(db, handlers, queues)
    claims = [worker.claim(5) for _ in range(5)]
    assert claims[:2] == [[], []] and [behind] in claims


def test_a_new_edge_that_a_purge_has_locked_does_not_keep_a_worker_awake(app, user, worker):
    app.cancel(app.dispatch("h", after=app.dispatch("h", delay=3600)))
    user.execute("SELECT queuety_purge('0')")
    for _ in range(3):
        worker.claim(5)
    assert worker.reply["wait"] > 60


def test_children_that_are_locked_do_not_crowd_out_others(app, db, user, worker):
    parents = app.batch(["h", "h"])
    worker.claim(2)
    locked = app.batch([{"handler": "other", "after": parents[0]}] * 1500)
    free = app.dispatch("h", after=parents[1])
    user.execute("SELECT queuety_cancel(id) FROM unnest(%s::bigint[]) id", [locked])
    worker.complete(*parents)
    until(lambda: worker.claim() == [free])

    user.rollback()
    waiting = "SELECT count(*) FROM queuety.job WHERE waiting_for > 0"
    until(lambda: worker.exchange() == [] and db.value(waiting) == 0)


def test_a_transaction_without_notifications_can_be_prepared(app, db, user, worker):
    running = app.dispatch("h")
    worker.claim()
    worker.claim(5)  # now it is asleep, and a dispatch would notify it
    user.tpc_begin(name := db.value("SELECT current_database()"))
    user.execute("SET LOCAL queuety.notify = off")
    job_id = app.dispatch("h", conn=user, unique=True)
    assert app.dispatch("h", conn=user, unique=True) == job_id
    user.execute("SELECT queuety_cancel(%s), queuety_resume('default')", [running])
    user.tpc_prepare()
    try:
        assert db.value("SELECT gid FROM pg_prepared_xacts WHERE database = %s", name) == name
        assert worker.claim(5) == []
    finally:
        user.tpc_commit()
    assert worker.claim(5) == [job_id]
