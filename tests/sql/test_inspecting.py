"""What `inspect` tells an operator: the real blocker, limits, workers and actions."""

import pytest
from psycopg.types.json import Jsonb

from tests.sql.test_claim_plan import cost_of, load
from tests.sql.test_finding import dispatch
from tests.support.database import SqlWorker
from tests.support.runs import Family, items


@pytest.fixture
def worker(db):
    return SqlWorker(db, ["noop", "doomed"])


def inspect(db, job_id):
    return db.value("SELECT queuety.inspect(%s)", job_id)


def blocker(db, job_id):
    found = inspect(db, job_id)["blocker"]
    return found and (found["id"], found["status"], found["distance"])


def bury(db, worker, **options):
    id = dispatch(db, handler="doomed", max_attempts=1, priority=3, **options)
    assert worker.claim() == [id]
    worker.fail(id)
    return id


def test_the_blocker_is_found_through_parents_and_lines(db, worker):
    buried = bury(db, worker, order_key="a")
    dispatch(db, order_key="a")
    behind = dispatch(db, order_key="a")
    free = dispatch(db)
    child = dispatch(db, after=[free, behind])

    assert blocker(db, behind) == (buried, "buried", 1)
    assert blocker(db, child) == (buried, "buried", 2)
    assert "skipped or discarded" in inspect(db, child)["blocker"]["reasons"][0]
    assert blocker(db, buried) is blocker(db, free) is None
    states = [
        inspect(db, id)["state"] for id in (buried, behind, free, dispatch(db, order_key="b"))
    ]
    assert states == [None, "blocked", "due", "due"]


def test_of_several_blockers_it_names_the_one_that_needs_an_operator(db, worker):
    parents = [dispatch(db)]
    worker.claim()
    for options in ({}, {"delay": 60}, {"queue": "unserved"}):
        parents.append(dispatch(db, **options))
        assert blocker(db, dispatch(db, after=parents)) == (parents[-1], "pending", 1)
    reasons = inspect(db, dispatch(db, after=parents))["blocker"]["reasons"]
    assert reasons == ["no live worker serves queue unserved"]


def test_a_parent_is_blocked_by_what_blocks_its_child_and_not_by_a_buried_child(db, worker):
    holder = bury(db, worker, order_key="a")
    family = Family(db)
    parent = family.start()
    _, failed, _ = family.wait_on(parent, items(1, order_key="a") + items(2))
    family.claim_children()
    family.bury(failed)
    family.check_waits()
    assert inspect(db, parent)["state"] == "suspended"
    assert blocker(db, parent) == (holder, "buried", 2)
    assert blocker(db, dispatch(db, after=parent)) == (holder, "buried", 3)


def test_in_a_cycle_the_blocker_is_a_job_of_the_cycle(db, worker):
    retried = bury(db, worker, order_key="a", on_burial="continue")
    child = dispatch(db, order_key="b", after=retried)
    parent = dispatch(db, order_key="b")
    first = dispatch(db, order_key="a", after=parent)
    db.execute("SELECT queuety_retry(%s)", retried)
    worker.claim()

    for id in (child, dispatch(db, after=child)):
        found = inspect(db, id)["blocker"]
        assert found["id"] in {retried, child, parent, first} - {id}
        assert any(reason.startswith("cycle of waiting") for reason in found["reasons"])


def test_a_long_chain_is_followed_to_its_start(db, worker):
    chain = "SELECT queuety_chain(jsonb_agg(%s)) FROM generate_series(1, 10000)"
    first = db.value(chain, Jsonb({"handler": "noop", "max_attempts": 1}))
    worker.fail(*worker.claim())
    assert blocker(db, first + 9999) == (first, "buried", 9999)


def test_a_buried_parent_is_found_among_many(db, worker):
    load(db, 10_000)
    buried = bury(db, worker)
    child = dispatch(db, after=list(range(buried - 10_000, buried + 1)))
    reasons = inspect(db, child)["waiting_because"]
    assert blocker(db, child) == (buried, "buried", 1)
    assert (reasons[0], reasons[-1]) == (f"parent {buried} is buried", "and it waits for 9981 more")


def test_a_job_that_many_paths_lead_to_is_visited_once(db, worker):
    ids = [bury(db, worker)]
    for _ in range(200):
        ids.append(dispatch(db, after=ids[-2:]))
    assert blocker(db, ids[-1]) == (ids[0], "buried", 100)
    assert cost_of(db, lambda: inspect(db, ids[-1]))[1] < 1000


@pytest.mark.parametrize(
    ("options", "budget", "ending"),
    [
        ({"concurrency_limit": 2}, None, "limit, with 2 of 2 running"),
        ({"rate_limit": 2, "rate_window": 600}, None, ", with 2 of 2 used in 600 s"),
        ({"rate_limit": 5, "rate_window": 600, "rate_cost": 2}, None, "in 600 s and 2 needed"),
        ({"cost_units": 2}, (None, "g"), "with 4 of 5 units in use and 2 needed"),
        ({"cost_units": 2}, ("default", None), "with 4 of 5 units in use and 2 needed"),
    ],
    ids=["group", "window", "rate cost", "group budget", "queue budget"],
)
def test_a_limit_comes_with_its_numbers(db, worker, options, budget, ending):
    if budget:
        db.execute("SELECT queuety.set_budget(5, %s, %s)", *budget)
    ids = [dispatch(db, concurrency_group="g", **options) for _ in range(3)]
    assert worker.claim(3) == ids[:2]
    [reason] = inspect(db, ids[2])["waiting_because"]
    assert reason.endswith(ending)


def test_a_processing_job_names_its_worker_and_says_when_that_is_silent(db, worker):
    id = dispatch(db)
    worker.claim()
    job = inspect(db, id)
    assert (job["worker"]["id"], job["worker"]["name"]) == (worker.id, "test")
    assert job["waiting_because"] == []

    worker.go_silent()
    db.execute("SELECT queuety_cancel(%s)", id)
    silent, cancelled = inspect(db, id)["waiting_because"]
    assert silent.startswith("its worker test has been silent since ")
    assert cancelled == "it was cancelled, and its handler has yet to stop"


def test_it_shows_the_options_and_the_settings_in_force(db):
    db.execute("SELECT queuety.publish(%s)", Jsonb({"noop": {"concurrency_group": "g"}}))
    job = inspect(db, dispatch(db, rate_key="k", timeout=5))
    assert job["options"] == {"rate_key": "k", "timeout": 5}
    assert (job["group"], job["rate_key"], job["schedule"]) == ("g", "k", None)


def test_it_lists_the_last_actions_and_the_view_has_them_whole(db):
    id = dispatch(db, delay=60)
    for payload in [*range(50), "x" * 3000, None, {"a": None}, 0]:
        db.execute("SELECT queuety_set_payload(%s, %s)", id, Jsonb(payload))
    db.execute("SELECT queuety_skip(%s)", id)
    new_id = db.value("SELECT queuety_rerun(%s)", id)

    job = inspect(db, id)
    assert (job["action_count"], len(job["actions"])) == (56, 50)
    *_, long, null, small, skip, rerun = job["actions"]
    assert (long["old_payload_start"], long["old_payload_bytes"]) == ('"' + "x" * 199, 3002)
    assert (null["old_payload"], small["old_payload"]) == (None, {"a": None})
    assert skip.keys() == {"action", "acted_at", "actor"}
    assert (rerun["action"], rerun["new_job_id"]) == ("rerun", new_id)
    rows = db.rows("SELECT * FROM queuety_actions WHERE job_id = %s ORDER BY number", id)
    assert len(rows) == 56 and rows[-5].old_payload == "x" * 3000
