"""Deadlines: who gets one, what a claim does with it, and how the job ends."""

from datetime import datetime

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.database import SqlWorker
from tests.support.waiting import until

PAST, FUTURE = "2001-01-01T00:00:00Z", "2101-01-01T00:00:00Z"


def dispatch(db, handler="noop", **options):
    return db.value("SELECT queuety_dispatch(%s, options => %s)", handler, Jsonb(options))


def dispatch_many(db, *items):
    items = [{"handler": "noop"} | item for item in items]
    return db.value("SELECT queuety_dispatch_many(%s)", Jsonb(items))


def dispatch_in_list(db, **options):
    return dispatch_many(db, options)[0]


def publish(db, handler="noop", **settings):
    db.execute("SELECT queuety.publish(%s)", Jsonb({handler: settings}))


def deadline(db, job_id):
    text = db.value("SELECT options ->> 'expires_at' FROM queuety.job WHERE id = %s", job_id)
    return text and datetime.fromisoformat(text)


def lifetime(db, job_id):
    """The seconds from its due time to its deadline."""
    until = deadline(db, job_id)
    return until and (until - db.job(job_id).available_at).total_seconds()


def has_expired(db, job_id):
    job = db.job(job_id)
    return job.status == "cancelled" and job.last_error.startswith("Expired: the job expired at 2")


def heartbeat(db):
    db.execute("SELECT queuety.heartbeat('{}')")


def watched(db):
    return [row.job_id for row in db.rows("SELECT job_id FROM queuety.expiry ORDER BY 1")]


def hold_the_sweep(user):
    """As another worker does that is busy with earlier deadlines."""
    user.execute("SELECT pg_advisory_xact_lock(1903519097, 6)")


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["noop"])


def test_each_item_gets_its_own_deadline_or_its_handlers(db):
    publish(db, expires_in=86400 * 200)
    db.execute("SET timezone = 'Europe/Berlin'")  # 200 days include a change of its clocks
    items = [{}, {"delay": 5}, {"delay": 9}, {"expires_in": 7}, {"expires_in": 8, "delay": 60}]
    items += [{"expires_in": 9, "delay": 1}, {"delay": 3, "expires_in": None}]
    expected = [86400 * 200] * 3 + [7, 8, 9, 86400 * 200]
    ids = dispatch_many(db, *items) + [dispatch(db, **item) for item in items]
    assert [lifetime(db, id) for id in ids] == expected * 2

    times = [FUTURE, "2102-01-01T00:00:00+02:00"]
    fixed = dispatch_many(db, *({"expires_at": time} for time in times))
    assert [deadline(db, id) for id in fixed] == list(map(datetime.fromisoformat, times))
    child = dispatch_in_list(db, after=ids[0])
    dispatch(db, "other")
    assert watched(db) == [*ids, *fixed, child]


def test_bad_deadlines_are_refused(db):
    schedule = Jsonb({"handler": "noop", "expires_at": FUTURE})
    for action, message in [
        (lambda: dispatch(db, expires_in=0), "expires_in must be from 0.001 seconds"),
        (lambda: dispatch(db, expires_at="2030-01-01 00:00"), "must be a time with an offset"),
        (lambda: dispatch(db, expires_in=1, expires_at=FUTURE), "not both"),
        (lambda: dispatch_many(db, {"expires_in": 1}, {"expires_in": "x"}), r"jobs\[1\]: expires"),
        (lambda: dispatch_many(db, {"expires_at": PAST}, {"expires_at": 1}), r"jobs\[1\]: expires"),
        (lambda: publish(db, expires_at=FUTURE), "expires_at is not a setting"),
        (
            lambda: db.execute("SELECT queuety_add_schedule('s', %s, every => '1 h')", schedule),
            "cannot have an expires_at; use expires_in",
        ),
    ]:
        with pytest.raises(psycopg.Error, match=message) as caught:
            action()
        assert caught.value.sqlstate == "QP001"


def test_a_first_publication_gives_waiting_jobs_a_deadline_and_a_later_one_does_not(db):
    early, own = dispatch(db, delay=5, queue="named"), dispatch(db, expires_in=3)
    publish(db, "other")
    unaffected = dispatch(db, "other")
    publish(db, "other", expires_in=60)
    publish(db, expires_in=60)
    assert [lifetime(db, id) for id in (early, own, unaffected)] == [60, 3, None]
    assert watched(db) == [early, own]


def test_ticks_and_callbacks_count_from_when_they_are_enqueued(db):
    item = {"handler": "noop", "expires_in": 30}
    db.execute("SELECT queuety_add_schedule('s', %s, every => '1 h')", Jsonb(item))
    db.execute("UPDATE queuety.schedule SET next_at = now()")
    db.execute("SELECT queuety.advance_schedule(queuety.due_schedules() -> 'due' -> 0)")
    db.execute("SELECT queuety.create_batch('[]', %s)", Jsonb({"then": item}))
    assert [lifetime(db, id) for id in watched(db)] == [30, 30]


@pytest.mark.parametrize("path", ["plain", "budget", "group", "handler's window", "order key"])
def test_no_claim_takes_an_expired_job_that_is_still_pending(db, user, worker, path):
    options = {
        "group": {"concurrency_group": "g", "concurrency_limit": 1},
        "order key": {"order_key": "k"},
    }.get(path, {})
    if path == "budget":
        db.execute("SELECT queuety_set_budget(1, queue => 'default')")
    if path == "handler's window":
        publish(db, rate_limit=3, rate_window=3600)
    first, second, *late, live = dispatch_many(
        db, *[options] * 2, *[options | {"expires_in": 60}] * 3, options | {"expires_in": 600}
    )
    for job in (first, second):  # The second visit to a group's lane takes the short way.
        assert worker.claim() == [job]
        worker.complete(job)
    db.pass_time(100)

    hold_the_sweep(user)
    claimed = worker.claim(5) + worker.claim(5)
    assert claimed == ([] if path == "order key" else [live])
    user.rollback()
    assert claimed + worker.claim(5) == [live]
    assert all(has_expired(db, id) for id in late)


def test_a_heartbeat_ends_jobs_that_nothing_would_claim(db):
    publish(db, failed="hook")
    db.execute("SELECT queuety_pause('paused')")
    parent = dispatch(db)
    kinds = [{"queue": "paused"}, {"handler": "unknown"}, {"after": parent}, {"catch": "hook"}]
    ids = dispatch_many(db, *(kind | {"expires_in": 60} for kind in kinds))
    ids.append(dispatch(db, delay=3600, expires_at=PAST))
    grandchild = dispatch(db, after=dispatch(db, after=ids[0]))

    heartbeat(db)
    assert [id for id in ids if has_expired(db, id)] == ids[-1:]
    db.pass_time(60)
    heartbeat(db)
    assert all(has_expired(db, id) for id in ids)
    assert db.job(grandchild).status == "cancelled"
    assert db.rows("SELECT id FROM queuety.job") == [(parent,)]
    assert not watched(db)


def test_an_expired_member_counts_in_its_batch(db, worker):
    members = Jsonb([{"handler": "noop", "expires_at": PAST}])
    callbacks = Jsonb({"then": {"handler": "then"}, "finally": {"handler": "finally"}})
    db.execute("SELECT queuety.create_batch(%s, %s)", members, callbacks)
    assert worker.claim() == []
    assert db.value("SELECT cancelled FROM queuety.batch") == 1
    assert db.rows("SELECT handler, options -> 'expires_at' FROM queuety.job") == [
        ("finally", None)
    ]


def test_a_running_attempt_goes_on_but_gets_no_other(db, worker):
    ids = done, failed, snoozed, handed_back = dispatch_many(db, *[{"expires_in": 60}] * 4)
    assert worker.claim(3, look_ahead=1) == ids
    db.pass_time(100)
    heartbeat(db)
    assert db.count("processing") == 4

    worker.complete(done)
    worker.fail(failed)
    worker.report(snoozed, "snoozed", seconds=3600)
    worker.report(handed_back, "released")
    assert worker.claim(4) == []
    assert (db.job(done).status, db.job(done).last_error) == ("completed", None)
    assert all(has_expired(db, id) for id in ids[1:])
    assert db.job(failed).last_error.endswith("its last failure was ValueError: boom")
    assert not watched(db)


def test_a_suspect_is_not_adopted_after_its_deadline(db, worker):
    late, live = dispatch(db, expires_in=60), dispatch(db, expires_in=600)
    db.execute("UPDATE queuety.job SET losses = 2")
    assert worker.claim(2) == [late, live]
    db.pass_time(100)
    reply = db.value("SELECT queuety.adopt_suspect(%s, %s)", SqlWorker(db, ["noop"]).id, worker.id)
    assert [job[0] for job in reply["jobs"]] == [live]
    heartbeat(db)
    assert has_expired(db, late) and db.job(late).attempts == 0


def test_a_hook_and_a_retry_have_no_deadline_of_the_job(db, worker):
    publish(db, expires_in=60, failed="hook")
    job = dispatch(db, expires_in=30, max_attempts=1)
    worker.claim()
    worker.fail(job)
    db.execute("SELECT queuety_retry(%s)", job)
    assert db.count("pending") == 2 and not watched(db)
    db.pass_time(100)
    db.execute("SELECT queuety.maintain()")
    assert worker.claim() == [job] and deadline(db, job) is None


def test_replace_renews_the_deadline(db):
    def replace(**options):
        assert dispatch(db, unique_key="k", replace=True, **options) == job

    job = dispatch(db, unique_key="k")
    replace(expires_in=60)
    db.pass_time(50)
    assert dispatch(db, unique_key="k", expires_in=600) == job and lifetime(db, job) == 60
    replace(delay=500)
    assert lifetime(db, job) == 60
    with db.connection.transaction():  # All but the first are written at the commit.
        replace(expires_in=5)
        replace(expires_at=FUTURE)
        replace()
    assert deadline(db, job) == datetime.fromisoformat(FUTURE)
    assert db.rows("SELECT job_id, due_at FROM queuety.expiry") == [(job, deadline(db, job))]


@pytest.mark.parametrize("send", [dispatch, dispatch_in_list])
def test_an_expired_twin_stands_in_for_nothing(db, worker, send):
    old = dispatch(db, unique_key="k", expires_at=PAST)
    new = send(db, unique_key="k")
    assert new != old and worker.claim(2) == [new] and has_expired(db, old)

    # The running job that it was waiting for still counts.
    waiting = send(db, unique_key="k", replace=True, expires_at=PAST)
    assert send(db, unique_key="k") == new
    successor = send(db, unique_key="k", replace=True)
    assert worker.claim(2) == [] and has_expired(db, waiting)
    worker.complete(new)
    assert worker.claim(2) == [successor]


def test_a_locked_job_holds_up_nothing_and_expires_once_it_is_free(db, impatient_db, user):
    cancelled, twin = dispatch(db, expires_in=60), dispatch(db, unique_key="k", expires_in=60)
    other, live = dispatch(db, expires_in=60), dispatch(db)
    db.pass_time(100)
    user.execute("SELECT queuety_cancel(%s)", [cancelled])
    user.execute("""SELECT queuety_dispatch('noop', options => '{"unique_key": "k"}')""")

    worker = SqlWorker(impatient_db, ["noop"])
    heartbeat(impatient_db)
    assert worker.claim(5) == [live] and has_expired(db, other)
    assert db.count("pending") == 2
    user.rollback()
    db.execute("UPDATE queuety.expiry_sweep SET restart_at = now()")
    assert worker.claim(5) == []
    assert has_expired(db, cancelled) and has_expired(db, twin)


def test_an_exchange_expires_inside_one_long_transaction(db):
    with db.connection.transaction():
        job = dispatch(db, expires_in=60, delay=30)
        worker = SqlWorker(db, ["noop"])
        db.pass_time(90)
        assert worker.claim() == [] and has_expired(db, job)


def test_descendants_name_the_ancestor_that_expired(db, user):
    root, dropped = dispatch(db, expires_in=60), dispatch(db)
    child, locked = dispatch(db, after=root), dispatch(db, after=root)
    others = [dispatch(db, after=parent) for parent in (child, locked)]
    late = user.execute("SELECT queuety_dispatch('noop', options => %s)", [Jsonb({"after": child})])
    others.append(late.fetchone()[0])
    unrelated = dispatch(db, after=dropped)
    db.pass_time(100)
    user.execute("SELECT FROM queuety.job WHERE id IN (%s, %s) FOR UPDATE", [locked, unrelated])
    db.execute("SELECT queuety_cancel(%s)", dropped)
    heartbeat(db)
    assert (db.job(child).status, db.job(locked).status) == ("cancelled", "pending")
    user.commit()
    until(lambda: heartbeat(db) or db.count("pending") == 0)
    at = db.job(root).last_error.split()[-1]
    errors = {db.job(id).last_error for id in (child, locked, *others)}
    assert errors == {f"Expired: its ancestor, job {root}, expired at {at}"}
    assert db.job(unrelated).last_error is None


@pytest.mark.parametrize("key", [{}, {"expires_in": 1, "run_at": PAST}])
def test_an_expired_item_stands_in_for_no_later_one_of_its_list(db, worker, key):
    live = {"unique_key": "k"}
    expired, first, second = dispatch_many(db, live | (key or {"expires_at": PAST}), live, live)
    assert expired != first == second and worker.claim(3) == [first]


@pytest.mark.parametrize(
    ("outcome", "field", "bad", "good"),
    [("failed", "delay", [-1, "5", 1e13], None), ("snoozed", "seconds", [None, "5", 1e13], -1)],
)
def test_a_report_with_a_bad_wait_is_refused(db, worker, outcome, field, bad, good):
    job = dispatch(db)
    worker.claim()
    for value in bad:
        with pytest.raises(psycopg.Error, match=f"job {job} ") as caught:
            worker.report(job, outcome, **{field: value})
        assert caught.value.sqlstate == "QP001"
    worker.report(job, outcome, **{field: good})
    assert db.job(job).status == "pending"
