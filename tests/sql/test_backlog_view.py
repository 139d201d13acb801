"""The view that autoscalers read."""

import psycopg
from psycopg.types.json import Jsonb

from queuety_pg.database import schema
from tests.sql.test_claim_plan import cost_of, load
from tests.sql.test_finding import dispatch
from tests.support.database import SqlWorker
from tests.support.roles import sites
from tests.support.runs import Family, items


def backlog(db):
    return {row.queue: row[1:] for row in db.rows("TABLE queuety_backlog")}


def spread(db, count, item):
    """Dispatches jobs whose item is this expression of their number, n."""
    jobs = f"""jsonb_agg('{{"handler": "noop"}}' || jsonb_build_object({item}))"""
    db.execute(f"SELECT queuety_dispatch_many({jobs}) IS NULL FROM generate_series(1, {count}) n")


def test_due_leaves_out_what_no_further_worker_could_start(db):
    running = dispatch(db)
    SqlWorker(db, ["noop"]).claim()
    dispatch(db, expires_at="2020-01-02T00:00:00Z", run_at="2020-01-01T00:00:00Z")
    oldest = dispatch(db, order_key="a")  # which no worker has released yet
    dispatch(db, order_key="a")
    dispatch(db, order_key="b", delay=60)
    dispatch(db, after=running)
    dispatch(db, delay=60)
    dispatch(db, priority=3, concurrency_group="g", concurrency_limit=1)
    dispatch(db, queue="paused")
    dispatch(db, queue="paused", order_key="c")
    db.execute("SELECT queuety_pause('paused')")

    expected = {"default": (2, 1, db.job(oldest).available_at), "paused": (0, 0, None)}
    assert backlog(db) == expected
    SqlWorker(db, ["other"]).claim()  # which releases the first of each line
    assert backlog(db) == expected


def test_a_suspended_job_is_due_once_its_wait_is_over(db):
    family = Family(db)
    [child] = family.wait_on(family.start(), items(1))
    family.claim_children()
    family.check_waits()
    assert backlog(db)["default"][:2] == (0, 1)

    family.complete({child: 1})
    assert backlog(db)["default"][:2] == (1, 0)  # before any worker has woken it
    family.check_waits()
    assert backlog(db)["default"][:2] == (1, 0)


def test_a_reader_can_read_it_and_does_not_hold_up_an_upgrade(server_dsn):
    with sites(server_dsn, "owner", "reader", "stranger") as new_site:
        site = new_site()
        schema.migrate(site.dsn())
        site.run("SELECT queuety.grant_role('{reader}', 'reader'), queuety_dispatch('noop')")
        assert not site.allows("stranger", "TABLE queuety_backlog")
        with psycopg.connect(site.dsn("reader")) as reader:
            assert reader.execute("TABLE queuety_actions").fetchall() == []
            assert reader.execute("SELECT due FROM queuety_backlog").fetchall() == [(1,)]
            site.run("UPDATE queuety.installation SET checksum = 'of an earlier release'")
            with psycopg.connect(site.dsn()) as owner:
                owner.execute(schema.install_script().encode())


def test_a_queue_without_jobs_has_zeros_if_a_worker_or_a_handler_names_it(db):
    SqlWorker(db, ["noop"], queues=["served"])
    SqlWorker(db, ["noop"], queues=["deserted"]).go_silent()
    db.execute("SELECT queuety.publish(%s)", Jsonb({"send": {"queue": "mail"}}))
    rows = backlog(db)
    assert rows["mail"] == rows["served"] == (0, 0, None) and "deserted" not in rows


def test_a_few_due_jobs_are_found_among_many_lanes_and_many_delayed_jobs(db):
    load(db, 20_000, delay=3600)
    first = dispatch(db)
    assert cost_of(db, lambda: backlog(db))[0] < 100  # their index entries fill 140

    spread(db, 2000, "'rate_key', n::text, 'delay', n % 10 * 3600")
    assert backlog(db) == {"default": (201, 0, db.job(first).available_at)}


def test_beyond_its_share_a_queue_is_estimated_but_its_oldest_job_is_exact(db):
    spread(db, 100_000, "'queue', 'q' || n % 1000")
    load(db, 20_000, queue="busy")
    oldest = dispatch(db, queue="busy", priority=3, run_at="2020-01-01T00:00:00Z")
    load(db, 99, queue="quiet")

    rows = backlog(db)
    assert len(rows) == 1002 and rows["quiet"][0] == 99
    assert 16_000 < rows["busy"][0] < 24_000
    assert rows["busy"][2] == db.job(oldest).available_at


def test_a_child_that_commits_after_its_parents_end_is_due_without_a_worker(db, user):
    parent = dispatch(db)
    user.execute("SELECT queuety_dispatch('h', after => ARRAY[%s::bigint])", [parent])
    db.execute("SELECT queuety_skip(%s)", parent)
    user.commit()
    assert backlog(db)["default"][:2] == (1, 0)


def test_a_child_that_was_locked_as_its_parent_ended_is_due(db, user):
    spread(db, 1001, f"'after', {dispatch(db, delay=3600)}")
    parent = dispatch(db)
    locked, _ = dispatch(db, after=parent), dispatch(db, delay=3600)
    user.execute("SELECT queuety_set_payload(%s, '1')", [locked])
    db.execute("SELECT queuety_skip(%s)", parent)
    user.commit()
    assert backlog(db)["default"][:2] == (1, 0)


def test_the_callback_of_a_batch_that_was_locked_as_it_ended_is_due(app, db, user):
    app.create_batch(["h", "h"]).finally_("last").dispatch()
    user.execute("SELECT queuety_skip(1)")
    db.execute("SELECT queuety_skip(2)")
    user.commit()
    assert backlog(db)["default"][:2] == (1, 0)


def test_an_ordered_job_that_is_retried_before_any_worker_has_seen_its_burial_is_due(db):
    job_id = dispatch(db, order_key="k", on_burial="continue", max_attempts=1)
    worker = SqlWorker(db, ["noop"])
    worker.claim()
    worker.go_silent()
    db.execute("SELECT queuety_recover()")
    assert db.value("SELECT queuety_retry(%s)", job_id)
    assert backlog(db)["default"][:2] == (1, 0)
