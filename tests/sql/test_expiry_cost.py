"""Many expired jobs hold up no claim, and cost nothing once they have gone."""

from functools import partial

import pytest

from tests.sql.test_claim_plan import assert_cheap, cost_of, load
from tests.sql.test_expiry import (
    PAST,
    dispatch,
    dispatch_many,
    heartbeat,
    hold_the_sweep,
    publish,
    watched,
)
from tests.support.database import SqlWorker

MANY = 25_000
MOST_ROWS = 20_000  # A claim reads 10,000 expired jobs, and others' locked ones up to 5,000.


def claim_until(db, worker, job):
    """Returns how many claims it took, none of which may read all that is in the way."""
    for claims in range(1, 12):
        assert cost_of(db, lambda: worker.claim(10))[1] < MOST_ROWS
        if job in worker.claims:
            return claims
    raise AssertionError(f"job {job} was never claimed")


def expire_all(db):
    while db.value("SELECT queuety.expire_jobs()"):
        pass


@pytest.mark.parametrize("lane", ["plain", "group", "handler's window"])
def test_claims_pass_expired_jobs_once(db, user, lane):
    limits = {"concurrency_group": "g", "concurrency_limit": 5} if lane == "group" else {}
    if lane == "handler's window":
        publish(db, rate_limit=100, rate_window=60)
    worker = SqlWorker(db, ["noop", "other"])
    load(db, MANY, expires_at=PAST, run_at=PAST, **limits)
    behind, beside = dispatch(db, **limits), dispatch(db, "other")
    hold_the_sweep(user)

    assert claim_until(db, worker, beside) <= 2
    claim_until(db, worker, behind)
    later = dispatch(db, **limits)
    worker.reply["cursor"]["expired"]["until"] = "infinity"
    assert cost_of(db, lambda: worker.claim(10))[1] < 200
    assert later in worker.claims and len(worker.claims) == 3


def test_short_runs_in_many_queues_hold_up_no_other_queue(db, user):
    worker = SqlWorker(db, ["noop"], queues=None)
    for number in range(60):
        load(db, 300, expires_at=PAST, run_at=PAST, queue=f"a{number}")
    hold_the_sweep(user)
    live = dispatch(db, queue="z")
    assert worker.claim(10) + worker.claim(10) == [live]
    assert len(worker.reply["cursor"]["expired"].get("notes", {})) <= 1


@pytest.mark.parametrize("kind", ["handler", "queue"])
def test_many_short_runs_take_turns(db, user, kind):
    names = [f"n{number:02}" for number in range(60)]
    for name in names:
        load(db, 450, expires_at=PAST, run_at=PAST, **{kind: name})
    worker = SqlWorker(db, ["noop", *names], queues=None)
    hold_the_sweep(user)
    live = {
        dispatch(db, run_at="2002-01-01T00:00:00Z", **{kind: name})
        for name in names[::7] + names[-1:]
    }
    # Each job that is served moves the start of the lap over the queues, which shifts the turns.
    for _ in range(40):
        cursor = worker.reply["cursor"]
        assert cost_of(db, partial(worker.exchange, 20, cursor=cursor))[1] < MOST_ROWS
        if set(worker.claims) == live:
            break
    assert set(worker.claims) == live


def test_a_step_reads_few_of_the_edges_to_shared_children(db):
    parents = dispatch_many(db, *[{"expires_at": PAST}] * 300)
    load(db, 60, after=parents)
    assert cost_of(db, lambda: db.execute("SELECT queuety.expire_jobs()"))[1] < 8000
    assert db.count("cancelled") == 360


def test_a_heartbeat_goes_on_to_the_descendants_that_a_step_leaves(db):
    load(db, 900, after=dispatch(db, expires_at=PAST))
    heartbeat(db)
    errors = db.rows("SELECT left(last_error, 21), count(*) FROM queuety.history GROUP BY 1")
    assert dict(errors) == {"Expired: the job expi": 1, "Expired: its ancestor": 900}


def test_a_job_behind_a_note_is_found_once_the_sweep_has_caught_up(db, user):
    worker = SqlWorker(db, ["noop"])
    load(db, 6000, expires_at=PAST, run_at=PAST)
    hold_the_sweep(user)
    claim_until(db, worker, dispatch(db))
    worker.reply["cursor"]["expired"]["until"] = "infinity"
    early = dispatch(db, run_at="2000-01-01T00:00:00Z")
    assert worker.claim() == [] and not worker.reply["exhausted"]
    user.rollback()
    expire_all(db)
    assert worker.claim() == [early]


def test_a_short_lane_beside_many_locked_jobs_is_reached(db, user):
    worker = SqlWorker(db, ["noop", "other"])
    load(db, 6000)
    user.execute("SELECT count(*) FROM (SELECT FROM queuety.job FOR UPDATE) locked")
    claim_until(db, worker, dispatch(db, "other"))


def test_steps_stay_small_behind_locked_jobs_and_under_an_old_snapshot(db, user):
    worker = SqlWorker(db, ["noop"])
    load(db, 12_000, expires_at=PAST, queue="unserved")
    user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    user.execute(
        "SELECT count(*) FROM (SELECT FROM queuety.job WHERE id <= 6000 FOR UPDATE) locked"
    )
    for _ in range(13):
        assert cost_of(db, lambda: heartbeat(db))[1] < 6000
    assert db.count("cancelled") == 6000

    db.execute("UPDATE queuety.expiry_sweep SET restart_at = 'infinity'")
    late = dispatch(db, expires_at=PAST)
    assert cost_of(db, worker.claim)[1] < 100 and db.job(late).status == "cancelled"
    assert worker.claim() == [] and worker.reply["exhausted"]
    assert_cheap(db, lambda: heartbeat(db))


def test_a_step_ends_after_eight_megabytes(db):
    load(db, 12, expires_at=PAST, payload="x" * 2**20)
    heartbeat(db)
    assert db.count("cancelled") == 8
    heartbeat(db)
    assert db.count("cancelled") == 12


def test_jobs_that_meet_a_far_deadline_leave_nothing_to_read(db, user):
    worker = SqlWorker(db, ["noop"])
    load(db, 3000, expires_in=3600)
    user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    *others, alone = worker.claim(3000)
    worker.complete(*others)
    db.execute("SELECT queuety.complete(%s, %s)", alone, worker.claims[alone])
    assert not watched(db)
    assert cost_of(db, lambda: db.execute("SELECT queuety.expire_jobs()"))[1] < 10
