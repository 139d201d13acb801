"""Users who call a public function, and leave their transaction open.

Each is a generator. What it does before its `yield` is committed. What it does afterwards is left
open, and later commits or rolls back. Its connection may also be lost at any point.
"""

from contextlib import suppress

import psycopg
from psycopg.types.json import Jsonb

from queuety_pg import InvalidInput
from tests.chaos import repairing
from tests.chaos.features.limits import QUEUE_BUDGET, RATE
from tests.chaos.features.order import any_job, dispatch_in_order, in_order
from tests.chaos.features.repairs import EDITABLE
from tests.chaos.features.run_time_limits import MOST, SECONDS
from tests.support.waiting import until

USERS = []
SOON = 0.3  # A job with this delay falls due while the transaction is open.
PLAIN, HELD = {"handler": "plain"}, {"handler": "held", "delay": SOON}


def user(function):
    USERS.append(function)
    return function


def begin(user, work):
    """Returns with the user's transaction open."""
    for _ in user(work):
        work.conn.commit()


def end(work):
    work.random.choice([work.conn.commit, work.conn.rollback])()


def call(work, function, *arguments):
    placeholders = ", ".join(["%s"] * len(arguments))
    return work.column(f"SELECT queuety_{function}({placeholders})", *arguments)[0]


def new_name(work):
    return f"user {work.random.getrandbits(48)}"


def batch_of(work, members):
    batch = work.app.create_batch(members).finally_("on_finish").dispatch(conn=work.conn)
    work.expect(ids := work.members(batch))
    work.expect_follow_up("on_finish", batch)
    return batch, ids


def siblings():
    """They finish one by one, so that every worker is likely to report on some."""
    return [PLAIN | {"delay": SOON + n / 40} for n in range(20)]


def await_end(work, id):
    """Waits only a little. If the job ends later, the call that follows finds nothing."""
    with suppress(AssertionError):
        until(lambda: not work.column("SELECT id FROM queuety.job WHERE id = %s", id), timeout=0.5)


@user
def dispatch(work):
    yield
    work.expect([call(work, "dispatch", "plain")])
    limited = {"handler": "limited", "payload": {"uses": {"group 1": 1, "shared rate": 1}}}
    limited |= {"concurrency_group": "group 1", "concurrency_limit": 1}
    limited |= {"rate_key": "shared", "rate_limit": RATE[0], "rate_window": RATE[1]}
    work.expect(call(work, "dispatch_many", Jsonb([PLAIN, limited])))


@user
def dispatch_a_chain_and_a_batch(work):
    yield
    work.expect([call(work, "chain", Jsonb([PLAIN, PLAIN]))])
    batch_of(work, [PLAIN, PLAIN])


@user
def dispatch_a_child(work):
    parent = work.dispatch([PLAIN | {"delay": SOON}])
    yield
    try:
        work.dispatch([PLAIN | {"after": parent}])
    except InvalidInput:  # Retention has deleted the parent already.
        work.conn.rollback()


@user
def dispatch_a_twin(work):
    job = HELD | {"unique_key": new_name(work)}
    work.dispatch([job])
    yield
    work.dispatch([job | {"replace": work.random.random() < 0.5}])


@user
def dispatch_into_a_busy_line(work):
    """Jobs that others give this key must run meanwhile, and their dispatches must not wait."""
    yield
    dispatch_in_order(work, [any_job(work, "key 1"), any_job(work, "key 1")])


@user
def cancel_in_a_line(work):
    key = new_name(work)
    first = in_order(key, "held_and_limited", delay=SOON)
    ids = dispatch_in_order(work, [first, *[in_order(key, "held_and_limited")] * 2])
    yield
    if call(work, "cancel", id := work.random.choice(ids)):
        work.expect([id], "cancelled")


@user
def release_a_line(work):
    """Unless it commits a purge, the line is still held when `release_buried_jobs` comes to it."""
    key = new_name(work)
    first = in_order(key, "limited_hopeless", queue=key, priority=3)
    [id] = dispatch_in_order(work, [first], "buried")
    dispatch_in_order(work, [in_order(key, "held_and_limited")])
    yield
    await_end(work, id)
    call(work, *work.random.choice([("retry", id), ("purge", "0", "buried", key)]))


@user
def cancel_a_parent(work):
    parent = work.dispatch([HELD])
    child = work.dispatch([HELD | {"after": parent}])
    yield
    if call(work, "cancel", *parent):
        work.expect(parent + child, "cancelled")


@user
def cancel_a_running_job(work):
    job = work.dispatch([{"handler": "held", "payload": {"seconds": SOON}, "priority": 3}])
    yield
    work.conn.execute("SELECT pg_sleep(0.05)")
    if call(work, "cancel", *job):
        work.expect(job, "cancelled")


@user
def cancel_a_member(work):
    _, ids = batch_of(work, [HELD, *siblings()])
    yield
    if call(work, "cancel", ids[0]):
        work.expect(ids[:1], "cancelled")


@user
def cancel_a_batch(work):
    batch, ids = batch_of(work, [{"handler": "held"}, HELD, HELD])
    yield
    if call(work, "cancel_batch", batch):
        work.expect(ids, status=None)


@user
def retry_a_member(work):
    queue = new_name(work)
    _, ids = batch_of(work, [{"handler": "held_until_retried", "queue": queue}, *siblings()])
    work.expect(ids[:1], status=None)  # A crash may cost it the attempt that would have buried it.
    yield
    await_end(work, ids[0])
    if call(work, *work.random.choice([("retry", ids[0]), ("retry_buried", queue)])):
        work.expect(ids[:1], "completed")


@user
def repair_a_member(work):
    """Its child and its batch must go on, whether the repair commits or not."""
    _, ids = batch_of(work, [{"handler": EDITABLE, "delay": SOON}, *siblings()])
    work.dispatch([HELD | {"after": ids[:1]}])
    yield
    repairing.repair(
        work, work.random.choice(["run_now", "set_payload", "skip", "discard"]), ids[0]
    )


@user
def rerun(work):
    [job] = work.dispatch([PLAIN | {"priority": 3}])
    yield
    await_end(work, job)
    repairing.repair(work, "rerun", job)


@user
def purge_a_buried_job(work):
    queue = new_name(work)
    job = work.dispatch([{"handler": "hopeless", "queue": queue, "priority": 3}], "buried")
    yield
    await_end(work, *job)
    call(work, "purge", "0", "buried", queue)


@user
def purge(work):
    yield
    call(work, "purge", "0.5 s")


@user
def recover(work):
    yield
    call(work, "recover")


@user
def pause(work):
    queue = new_name(work)
    work.dispatch([HELD | {"queue": queue}])
    yield
    call(work, "pause", queue)


@user
def resume(work):
    call(work, "pause", queue := new_name(work))
    work.dispatch([HELD | {"queue": queue}])
    yield
    call(work, "resume", queue)


@user
def set_a_budget(work):
    yield
    call(work, "set_budget", QUEUE_BUDGET, "budgeted")


@user
def set_a_concurrency_limit(work):
    yield
    call(work, "set_concurrency_limit", work.random.choice([1, MOST, None]), "changing")


@user
def set_a_rate_limit(work):
    yield
    call(work, "set_rate_limit", work.random.choice([1, MOST, None]), f"{SECONDS} s", "changing")


@user
def change_a_schedule(work):
    call(work, "add_schedule", "user", Jsonb({"handler": "tick"}), None, "1 s")
    yield
    if work.random.random() < 0.5:
        call(work, "remove_schedule", "user")
    else:
        call(work, "add_schedule", "user", Jsonb({"handler": "tick"}), None, "2 s")


def tidy_up(dsn):
    """Undoes what would keep the queue from emptying."""
    with psycopg.connect(dsn) as conn:
        conn.execute("SELECT queuety_resume(queue) FROM queuety.paused_queue")
        conn.execute("SELECT queuety_remove_schedule(name) FROM queuety.schedule")
