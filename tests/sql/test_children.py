"""A run dispatches its children once, wakes its parent at their end, and stores the outcome."""

import psycopg
import pytest
from psycopg.types.json import Jsonb

from tests.support.runs import Family, children_of, items, statuses
from tests.support.waiting import until


@pytest.fixture
def family(impatient_db):
    return Family(impatient_db)


def test_results_come_in_the_order_of_the_list_and_replay_the_same(db, family):
    parent = family.start()
    assert family.ask(parent) == {"state": "needs_jobs"}
    assert family.ask(parent, items(3))["state"] == "waiting"
    a, b, c = family.wait_on(parent, items(3))  # as after a lost reply
    assert family.claim_children() == [a, b, c]

    for ended in ({c: None}, {a: {"x": [1]}}):
        family.complete(ended)
        assert not family.is_awake(parent)
    family.complete({b: "two"})
    family.resume(parent)
    outcome = family.ask(parent)
    assert (outcome["state"], outcome["result"]) == ("finished", [{"x": [1]}, "two", None])

    assert db.value("SELECT queuety_purge('0')") == 3
    assert family.ask(parent, items(3)) == outcome
    assert family.values(parent) == [outcome["result"]]
    assert db.value("SELECT result FROM queuety_steps") == outcome["result"]
    assert db.count("pending") == 0


def test_an_empty_list_finishes_at_once_and_counts_as_a_stored_step(db, family):
    parent = family.start()
    family.parents.fail(parent)
    db.make_due()
    family.resume(parent)
    assert db.job(parent).attempts == 2
    assert family.ask(parent, [])["result"] == []
    assert db.job(parent).attempts == 1


def test_children_keep_their_options_whichever_way_they_are_inserted(db, family):
    parent = family.start()
    other = db.value("SELECT queuety_dispatch('other')")
    jobs = [
        *items(2, order_key="line", expires_in=60),
        *items(1, concurrency_group="few", concurrency_limit=1),
        *items(1, after=other),
    ]
    first, second, limited, later = family.wait_on(parent, jobs)
    query = "SELECT count(*) FROM queuety.job WHERE options -> 'parent_id' = to_jsonb(%s)"
    assert db.value(query, parent) == 4
    assert sorted(family.claim_children()) == [first, limited]
    family.complete({first: 1, limited: 3})
    db.pass_time(61)
    db.execute("SELECT queuety_cancel(%s)", other)
    family.resume(parent)
    assert statuses(db, [second, later]) == ["cancelled"] * 2
    error = family.ask(parent)["error"]
    assert (error["job_id"], error["status"], error["failed"]) == (second, "cancelled", 2)
    assert error["last_error"].startswith("Expired")


def test_a_failure_waits_for_the_others_and_is_stored_once(db, family):
    parent = family.start()
    a, b = family.wait_on(parent, items(2))
    family.claim_children()
    family.bury(b)
    assert not family.is_awake(parent)
    family.complete({a: 1})
    family.resume(parent)
    outcome = family.ask(parent)
    assert outcome["error"] == {
        "type": "JobFailed",
        "job_id": b,
        "status": "buried",
        "handler": "child",
        "last_error": "ValueError: boom",
        "failure": {"type": "ValueError", "message": "boom", "traceback": "line 1"},
        "failed": 1,
    }
    assert db.value("SELECT queuety_retry(%s)", b)
    family.complete(dict.fromkeys(family.claim_children(), 2))
    assert family.ask(parent) == outcome


def test_a_result_that_is_not_whole_is_an_error(family):
    parent = family.start()
    [child] = family.wait_on(parent, items(1))
    family.claim_children()
    family.children.report(child, "completed", loss="dropped", reason="too large")
    family.resume(parent)
    error = {"type": "ResultLost", "job_id": child, "reason": "too large"}
    assert family.ask(parent)["error"] == error


@pytest.mark.parametrize("ending", ["report", "crash"])
def test_a_child_has_not_ended_until_its_late_result_is_there(db, family, ending):
    parent = family.start()
    [child] = family.wait_on(parent, items(1))
    family.claim_children()
    db.execute("SELECT queuety.complete_before_result(%s, %s)", child, family.claims[child])
    db.execute("SELECT queuety.request_wake_checks(ARRAY[%s::bigint])", parent)
    assert not family.is_awake(parent)
    if ending == "report":
        family.complete({child: "late"})
    else:
        db.execute("SELECT queuety.retire_worker(%s)", family.children.id)
    family.resume(parent)
    outcome = family.ask(parent)
    if ending == "report":
        assert outcome["result"] == ["late"]
    else:
        assert outcome["error"]["type"] == "ResultLost"


@pytest.mark.parametrize("commits", ["before the suspension", "after the suspension"])
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("SELECT queuety.complete_with_result(%(id)s, %(claim)s, '7')", [7]),
        ("SELECT queuety_cancel(%(id)s)", "cancelled"),
        ("SELECT queuety_cancel(%(id)s), queuety_purge('0')", "purged"),
    ],
    ids=["complete", "cancel", "purge"],
)
def test_an_ending_that_races_with_the_suspension_wakes_the_parent(
    db, family, user, ending, expected, commits
):
    parent = family.start()
    assert family.ask(parent, items(1))["state"] == "waiting"
    [child] = children_of(db, parent)
    if "claim" in ending:
        family.claim_children()
    user.execute(ending, {"id": child, "claim": family.claims.get(child)})
    if commits == "before the suspension":
        user.commit()
        family.check_waits()
        family.suspend(parent)
    else:
        family.suspend(parent)
        assert not family.is_awake(parent)
        user.commit()
    family.resume(parent)
    outcome = family.ask(parent)
    assert (outcome.get("result") or outcome["error"]["status"]) == expected


def test_a_child_that_is_retried_after_it_was_passed_is_waited_for_again(db, family):
    parent = family.start()
    a, b = family.wait_on(parent, items(2))
    family.claim_children()
    family.bury(b)
    assert not family.is_awake(parent)
    assert db.value("SELECT queuety_retry(%s)", b)
    family.complete({a: 1})
    family.resume(parent)
    family.wait_on(parent, None)
    assert not family.is_awake(parent)
    family.complete(dict.fromkeys(family.claim_children(), 2))
    family.resume(parent)
    assert family.ask(parent)["result"] == [1, 2]


def test_large_results_are_stored_and_read_in_pieces_against_the_real_state(db, family):
    parent = family.start()
    first, *others = family.wait_on(parent, items(11))
    family.claim_children()
    family.bury(first)
    results = {child: str(child % 10) * 1_000_000 for child in others}
    family.complete(results)
    family.resume(parent)
    assert family.ask_once(parent) == {"state": "working"}
    assert db.value("SELECT count(result) FROM queuety.child") == 5

    assert db.value("SELECT queuety_retry(%s)", first)
    family.complete(dict.fromkeys(family.claim_children(), "retried"))
    outcome = family.ask(parent)
    assert outcome["is_large"] and not outcome.get("result") and not outcome.get("error")
    pages = family.values(parent)
    assert [len(page) for page in pages] == [6, 5]
    assert pages[0] + pages[1] == ["retried", *results.values()]


def test_step_values_has_one_value_for_a_step_and_none_for_an_unknown_name(db, family):
    parent = family.start()
    family.store(parent, "big", ["x" * 10_000])
    assert family.values(parent, "big") == [[["x" * 10_000]]]
    assert db.value("SELECT queuety.step_values(%s, 'other')", parent) is None


def test_a_stale_claim_or_a_locked_parent_dispatches_nothing(db, family, user):
    parent = family.start()
    user.execute("SELECT queuety_cancel(%s)", [parent])
    assert family.ask(parent, items(1)) == {"state": "deferred"}
    user.commit()
    assert family.ask(parent, items(1)) == {"state": "lost"}
    assert db.count("pending") == 0


def test_a_refused_list_writes_nothing(db, family):
    parent = family.start(order_key="mine")
    behind = db.value("""SELECT queuety.dispatch('other', '{}', '{"order_key": "mine"}')""")
    waiter = db.value("SELECT queuety.dispatch('other', '{}', %s)", Jsonb({"after": parent}))
    refusals = [
        ({"is_unique": True}, "jobs[1]: a job in a run cannot be unique"),
        ({"unique_key": "k"}, "cannot be unique"),
        ({"order_key": "mine"}, f'order key "mine", since job {parent} has it'),
        ({"after": parent}, f"jobs[1]: a child cannot be after job {parent}, which waits"),
        ({"after": [waiter]}, f"after job {waiter}: that cannot start before job {parent} ends"),
        ({"after": behind}, f"after job {behind}: that cannot start before job {parent} ends"),
        ({"after": 999}, "after names job 999, which is unknown"),
        ({"after": "soon"}, "after must be a job id"),
        ({"parent_id": 1}, 'unknown option "parent_id"'),
        ({"handler": None}, '"handler" is text'),
    ]
    for options, message in refusals:
        reply = family.ask(parent, items(1) + items(1, **options))
        assert reply["state"] == "refused" and message in reply["message"]
    assert "must be a JSON array" in family.ask(parent, {})["message"]
    assert "at most 100000 jobs" in family.ask(parent, [{"handler": "c"}] * 100_001)["message"]
    assert family.ask(parent, items(1), name="")["state"] == "refused"
    assert db.count("pending") == 2
    assert not db.value("SELECT options ? 'has_steps' FROM queuety.job WHERE id = %s", parent)

    family.store(parent, "taken")
    assert family.ask(parent, items(1), name="taken")["state"] == "refused"


def test_every_ancestor_counts_and_nesting_has_a_limit(db, family):
    job = root = family.start(order_key="root")
    for _ in range(100):
        family.wait_on(job, items(1))
        [job] = family.claim_children()
        if job == root + 2:
            assert "order key" in family.ask(job, items(1, order_key="root"))["message"]
            assert f"after job {root}" in family.ask(job, items(1, after=root))["message"]
    assert "at most 100 levels" in family.ask(job, items(1))["message"]

    assert db.value("SELECT queuety_cancel(%s)", root)
    assert db.count("cancelled") == 100
    assert db.value("SELECT verdict FROM queuety.job") == "cancelled"


def test_a_cycle_through_a_run_and_a_line_is_found(db, family):
    parent = family.start()
    options = Jsonb({"after": parent, "order_key": "line"})
    ahead = db.value("SELECT queuety.dispatch('child', '{}', %s)", options)
    [child] = family.wait_on(parent, items(1, order_key="line"))
    family.check_waits()
    cycle = f"job {parent} waits for {child} waits for {ahead} waits for {parent}"
    assert db.value("SELECT queuety.waiting_cycles()") == [f"cycle of waiting: {cycle}"]


@pytest.mark.parametrize("parent_is", ["suspended", "running", "in a batch"])
def test_cancelling_a_parent_cancels_every_generation_at_once(db, family, parent_is):
    batch = db.value("""SELECT queuety.create_batch('[{"handler": "parent"}]')""")
    [parent] = family.parents.claim()
    family.ask(parent, items(4))
    done, running, middle, pending = children_of(db, parent)
    assert family.children.claim(3) == [done, running, middle]
    family.complete({done: 1})
    [grandchild] = family.wait_on(middle, items(1))
    if parent_is != "running":
        family.suspend(parent)

    if parent_is == "in a batch":
        assert db.value("SELECT queuety_cancel_batch(%s)", batch)
    else:
        assert db.value("SELECT queuety_cancel(%s)", parent)
    assert statuses(db, [done, middle, pending, grandchild]) == ["completed"] + ["cancelled"] * 3
    family.complete({running: 2})
    assert db.job(running).status == "cancelled"
    if parent_is == "running":
        family.suspend(parent)
    assert db.value("SELECT queuety_purge('0')") == 6


def test_a_locked_child_is_cancelled_later_and_keeps_its_parent_until_then(db, family, user):
    parent = family.start()
    free, locked = family.wait_on(parent, items(2))
    user.execute("SELECT queuety_cancel(%s)", [locked])
    assert db.value("SELECT queuety_cancel(%s)", parent)
    assert db.job(free).status == "cancelled"
    family.parents.exchange()
    assert family.db.value("SELECT queuety_purge('0')") == 1
    assert statuses(db, [parent, locked]) == ["cancelled", "pending"]
    user.rollback()
    family.check_waits()
    assert db.job(locked).status == "cancelled"
    assert db.value("SELECT queuety_purge('0')") == 2


def test_a_cancel_whose_snapshot_lacks_the_children_still_reaches_them(db, family, user):
    parent = family.start()
    family.store(parent, "first")
    user.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    family.ask(parent, items(2500))
    user.execute("SELECT queuety_cancel(%s)", [parent])
    user.commit()
    assert db.count("pending") == 2500
    family.suspend(parent)
    assert db.count("pending") >= 500  # a worker's call does only a piece
    until(lambda: family.parents.exchange() or db.count("cancelled") == 2501)


def test_a_locked_child_does_not_keep_the_others_from_being_cancelled(db, dsn, family, user):
    parent = family.start()
    family.parents.step(parent, "a")
    with psycopg.connect(dsn) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        family.ask(parent, items(2500))
        old.execute("SELECT queuety_cancel(%s)", [parent])
    user.execute("SELECT queuety_cancel(%s)", [children_of(db, parent)[-1]])
    family.parents.report(parent, "released")
    until(lambda: family.parents.exchange() or db.count("pending") == 1)


def test_a_page_of_steps_ends_early_if_their_errors_are_long(db, family):
    parent = family.start()
    for number in range(40):
        family.ask(parent, items(1), f"run {number}")
    for child in family.claim_children():
        error = {"message": "m" * 10_000, "traceback": "t" * 50_000}
        family.children.report(child, "buried", error=error)
    assert all(family.ask(parent, None, f"run {number}")["error"] for number in range(40))
    first = db.value("SELECT queuety.load_steps(%s)", parent)
    rest = db.value("SELECT queuety.load_steps(%s, %s)", parent, first["next"])
    assert (len(first["steps"]), len(rest["steps"]), rest["next"]) == (30, 10, None)


def test_workers_pause_while_a_locked_child_is_all_that_is_left_to_cancel(db, family, user):
    parent = family.start()
    *_, locked = family.wait_on(parent, items(1200))
    user.execute("SELECT queuety_cancel(%s)", [locked])
    db.execute("SELECT queuety_cancel(%s)", parent)
    assert db.count("pending") == 1
    for _ in range(2):  # the first looks at the children before the locked one
        family.parents.exchange()
    assert db.value("SELECT min(tries) FROM queuety.wake_check") >= 1


def test_a_run_dispatches_though_the_sequence_of_ids_was_set_back(db, family):
    parent = family.start()
    db.execute("SELECT setval('queuety.job_id', %s, false)", parent)
    [child] = family.wait_on(parent, items(1))
    assert child > parent
