"""Tenants take turns, and no limit starves a job."""

import pytest

from tests.support.database import SqlWorker


def tenant(name, limit=4, **options):
    return {"handler": "h", "concurrency_group": name, "concurrency_limit": limit, **options}


def starts(worker, slots, claims):
    """The jobs of so many claims, each of which is completed before the next."""
    started = []
    for _ in range(claims):
        started += (ids := worker.claim(slots))
        worker.complete(*ids)
    return started


def report_and_claim(worker, ids):
    """In one transaction, as a real worker does, so that nobody else sees the places free."""
    reports = [{"id": id, "claim": worker.claims[id], "outcome": "completed"} for id in ids]
    return worker.exchange(10, reports=reports)


@pytest.mark.parametrize("plain_jobs", [10, 2000])
@pytest.mark.parametrize("slots", [1, 10])
def test_a_small_tenant_and_plain_jobs_do_not_wait_for_large_tenants(app, db, slots, plain_jobs):
    app.batch([tenant(f"large {n % 5}") for n in range(1500)])
    plain = app.batch(["h"] * plain_jobs)
    [small] = app.batch([tenant("small")])
    started = starts(SqlWorker(db, ["h"]), slots, 100 // slots)
    assert started.index(small) < 20
    assert [id for id in started if id in plain][:10] == plain[:10]


def test_tenants_take_turns_at_a_shared_window(app, db):
    shared = {"rate_key": "api", "rate_limit": (10, 60)}
    app.batch([tenant(str(n), payload=n, **shared) for n in range(40) for _ in range(5)])
    worker, served = SqlWorker(db, ["h"]), []
    for _ in range(4):
        ids = starts(worker, 10, 8)
        assert len(ids) == 10
        served += [db.job(id).payload for id in ids]
        db.pass_time(61)
    assert sorted(served) == list(range(40))


@pytest.mark.parametrize("priority", [0, 3])
@pytest.mark.parametrize("has_waited_long", [False, True])
def test_a_job_on_another_workers_queue_gets_its_groups_next_place(
    app, db, priority, has_waited_long
):
    busy, other = SqlWorker(db, ["h"], ["bulk"]), SqlWorker(db, ["h"], ["mail"])
    app.batch([tenant("t", 2, queue="bulk")] * 50)
    running = busy.claim(10)
    waiting = app.batch([tenant("t", 2, queue="mail", priority=priority)])
    assert other.claim(10) == [] and other.reply["blocked"]
    if has_waited_long:
        db.pass_time(5)
        assert other.claim(10) == [] and other.reply["blocked"]
    db.keep_waits_short()

    assert len(report_and_claim(busy, running)) == 1
    assert other.claim(10) == waiting


def test_a_place_is_not_kept_for_a_worker_that_has_no_slot(app, db):
    busy, other = SqlWorker(db, ["h"], ["bulk"]), SqlWorker(db, ["h"], ["mail"])
    app.batch([tenant("t", 1, queue="bulk")] * 2)
    running = busy.claim(10)
    app.batch([tenant("t", 1, queue="mail")])
    other.claim(10)
    other.claim(0)
    db.pass_time(2)
    assert len(report_and_claim(busy, running)) == 1


def test_a_new_tenant_is_found_behind_hundreds_of_full_groups(app, db):
    worker = SqlWorker(db, ["h"])
    app.batch([tenant(str(n % 700), 1) for n in range(1400)])
    for _ in range(4):
        worker.claim(1000)
        db.keep_waits_short()
    assert len(worker.claims) == 700
    new = app.batch([tenant("new")])
    assert worker.claim(10) == new


def test_a_group_that_was_full_for_long_goes_on_as_soon_as_it_has_room(app, db):
    worker = SqlWorker(db, ["h"])
    first, second = app.batch([tenant("t", 1)] * 2)
    worker.claim(10)
    for _ in range(3):
        db.pass_time(100)
        assert worker.claim(10) == [] and worker.reply["blocked"]
    assert report_and_claim(worker, [first]) == [second]


def test_a_reservation_ends_with_its_claim_even_if_the_job_comes_back(app, db):
    busy, other = SqlWorker(db, ["h"], ["bulk"]), SqlWorker(db, ["h"], ["mail"])
    first, second = app.batch([tenant("t", 1, queue="bulk")] * 2)
    busy.claim()
    [returning] = app.batch([tenant("t", 1, queue="mail", backoff=[0])])
    other.claim()
    busy.complete(first)
    assert other.claim() == [returning]
    other.fail(returning)
    assert busy.claim() == [second]


@pytest.mark.parametrize("seconds_full", [0, 2])
@pytest.mark.parametrize("has_bookmark", [False, True])
def test_a_job_that_was_lost_in_a_crash_gets_its_turn_back(app, db, seconds_full, has_bookmark):
    lost, _ = app.batch([tenant("t", 1), tenant("t", 1, handler="other")])
    dead, heir = SqlWorker(db, ["h", "other"]), SqlWorker(db, ["h", "other"])
    assert dead.claim(10) == [lost]
    for _ in range(2):
        db.pass_time(seconds_full)
        assert heir.claim(10) == []
    bookmark = db.value("SELECT jsonb_build_object('value', now(), 'until', now() + '1 hour')")
    dead.go_silent()
    app.recover()
    cursor = {"bookmarks": {"lanes 0 default": bookmark}} if has_bookmark else None
    assert heir.exchange(10, cursor=cursor) == [lost]


def test_a_job_that_names_a_lower_limit_keeps_no_place_that_it_cannot_use(app, db):
    busy, other = SqlWorker(db, ["h"], ["bulk"]), SqlWorker(db, ["h"], ["mail"])
    ids = app.batch([tenant("t", 2, queue="bulk")] * 2 + [tenant("t", 1, queue="mail")])
    assert busy.claim() + other.claim() + busy.claim() == ids[:2]


@pytest.mark.parametrize("budget", [1, 4])
@pytest.mark.parametrize("tenants", [1, 5])
def test_under_a_queue_budget_newer_limited_jobs_do_not_pass_a_plain_one(app, db, budget, tenants):
    app.set_budget(budget, queue="default")
    [plain] = app.batch(["h"])
    app.batch([tenant(str(n % tenants)) for n in range(50)])
    assert plain in SqlWorker(db, ["h"]).claim(10)


@pytest.mark.parametrize("elsewhere", [{"handler": "other"}, {"queue": "other"}], ids=str)
def test_tenants_take_turns_at_a_window_across_handlers_and_queues(app, db, elsewhere):
    shared = {"rate_key": "api", "rate_limit": (1, 60)}
    app.batch([tenant("large", **shared)] * 30)
    worker = SqlWorker(db, ["h", "other"], queues=None)
    starts(worker, 10, 2)
    [small] = app.batch([tenant("small", **shared | elsewhere)])
    started = []
    for _ in range(3):
        started += starts(worker, 10, 2)
        db.pass_time(61)
    assert small in started + starts(worker, 10, 2)


def test_a_worker_comes_back_for_a_reservation_that_may_lapse(app, db):
    busy, other = SqlWorker(db, ["h"], ["bulk"]), SqlWorker(db, ["h"], ["mail"])
    app.batch([tenant("t", 1, queue="bulk")] * 2)
    running = busy.claim(10)
    app.batch([tenant("t", 1, queue="mail")])
    other.claim(10)
    db.keep_waits_short()
    assert report_and_claim(busy, running) + busy.claim(10) + busy.claim(10) == []
    assert busy.reply["wait"] <= 1


def test_a_job_under_a_budget_goes_before_those_that_are_claimed_ahead(app, db):
    app.set_budget(5, group="b")
    app.batch(["h"] * 7)
    [budgeted] = app.batch([tenant("b")])
    assert SqlWorker(db, ["h"]).claim(2, look_ahead=10)[0] == budgeted


def test_a_worker_comes_back_for_a_job_that_falls_due_during_its_claim(app, db):
    worker = SqlWorker(db, ["h"])
    [job] = app.batch([tenant("t", delay=3600)])
    db.execute(f"""
        CREATE OR REPLACE FUNCTION queuety.check_locked_notes(INOUT round queuety.claim_round)
        LANGUAGE plpgsql AS $$ BEGIN  -- called once the claim has read the clock
            UPDATE queuety.job SET available_at = clock_timestamp();
            PERFORM queuety.note_arrivals('{{{job}}}');
        END $$""")
    worker.claim(10), worker.claim(10)
    assert worker.exchange(10, cursor=worker.reply["cursor"] | {"passing": {}}) == []
    assert worker.reply["wait"] < 0.01


def test_a_job_that_comes_back_during_a_claim_keeps_its_place_in_its_group(app, db):
    worker, rival = SqlWorker(db, ["h"]), SqlWorker(db, ["h"])
    first, _ = app.batch([tenant("t", 1)] * 2)
    worker.claim()
    worker.report(first, "released")
    # As if its arrival had committed just after the claim had folded the others.
    db.execute("UPDATE queuety.arrival SET arrived_at = now() + interval '1 min'")
    with db.connection.transaction(force_rollback=True):
        db.execute("""
            CREATE OR REPLACE FUNCTION queuety.fold_arrivals(row_ids tid[], stamp timestamptz)
            RETURNS boolean LANGUAGE sql AS 'SELECT false'""")
        assert rival.claim() == []
    assert rival.claim() == [first]
